# Has the kernel enforce each job's memory and process limits. Docker before 28 refuses the option.
#
#   docker compose -f compose.yaml -f compose.cgroups.yaml up
services:
  sandbox:
    security_opt:
      - writable-cgroups=true
