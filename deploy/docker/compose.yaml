# An application in a stock container, and the sandbox beside it. From this folder:
#
#   docker compose run --rm app pdfx-exec run -i upload.pdf -o upload.txt -- pdftotext upload.pdf
#
# With Docker 28 or later, also pass compose.cgroups.yaml.
name: pdfx

services:
  # Replace the image, the folder and the user with your own. It needs no security option.
  app:
    image: docker.io/library/debian:trixie-slim
    working_dir: /documents
    environment:
      PDFX_SOCKET: /run/pdfx/socket
      PATH: /usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/pdfx
    volumes:
      - ${DOCUMENTS:-.}:/documents
      - socket:/run/pdfx:ro
      - client:/opt/pdfx:ro
    depends_on:
      sandbox:
        condition: service_healthy
      client:
        condition: service_completed_successfully

  sandbox:
    image: pdfx-sandbox
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    # Options for `pdfx-exec serve`. Keep mem_limit above jobs times memory, with room for the
    # tools that are started ahead.
    command: [--jobs, "4", --memory, 1G, --ahead, "4"]
    mem_limit: 6g
    init: true
    restart: unless-stopped
    stop_grace_period: 40s
    network_mode: none
    read_only: true
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges:true
      # Docker's own seccomp and AppArmor profiles refuse the namespaces and mounts of a job.
      - seccomp=./seccomp.json
      # Load ../apparmor/pdfx-container and set PDFX_APPARMOR=pdfx-container to keep AppArmor on.
      - apparmor=${PDFX_APPARMOR:-unconfined}
      # Gives each job a /proc of its own, which LibreOffice and Java need.
      - systempaths=unconfined
    volumes:
      - socket:/run/pdfx
      # The workspaces. On a tmpfs, their files would count as memory.
      - /tmp

  # Copies pdfx-exec to a volume for the application. The running sandbox cannot change that copy.
  client:
    image: pdfx-sandbox
    pull_policy: never
    entrypoint: [install, /usr/local/bin/pdfx-exec, /opt/pdfx/]
    network_mode: none
    volumes:
      - client:/opt/pdfx
    depends_on: [sandbox]

volumes:
  socket:
  client:
