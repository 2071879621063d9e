# An application in a stock container, with the sandbox as its sidecar. Kubernetes 1.33 or later.
#
# First copy deploy/docker/seccomp.json to /var/lib/kubelet/seccomp/pdfx-sandbox.json on each node,
# and push the image of deploy/docker/Dockerfile to your registry.
apiVersion: v1
kind: Pod
metadata:
  name: documents
spec:
  automountServiceAccountToken: false
  # `procMount: Unmasked` needs this. Before 1.33, remove both: jobs then have no /proc.
  hostUsers: false
  terminationGracePeriodSeconds: 60
  securityContext:
    # For every container. If your image needs another user, set runAsUser on its container.
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    seccompProfile:
      type: RuntimeDefault
  initContainers:
    # Copies pdfx-exec to a volume for the application. The running sandbox cannot change that copy.
    - name: client
      image: pdfx-sandbox:0.1.0
      command: [install, /usr/local/bin/pdfx-exec, /opt/pdfx/]
      securityContext: &locked-down
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      volumeMounts:
        - name: client
          mountPath: /opt/pdfx
    # A sidecar: it starts before the application, and stops after it. On a node that cannot run
    # jobs it fails, with the cause in its log.
    - name: sandbox
      image: pdfx-sandbox:0.1.0
      restartPolicy: Always
      args: [--jobs, "4", --memory, 1G, --ahead, "4"]
      resources:
        requests:
          cpu: "1"
        limits:
          # Keep it above jobs times memory. At this limit, Kubernetes kills the whole container.
          memory: 6Gi
      startupProbe: &status
        exec:
          command: [pdfx-exec, status]
        timeoutSeconds: 15
        failureThreshold: 6
      livenessProbe: *status
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
        # The runtime's own seccomp and AppArmor profiles refuse the namespaces and mounts of a job.
        seccompProfile:
          type: Localhost
          localhostProfile: pdfx-sandbox.json
        appArmorProfile:
          type: Unconfined
        # Gives each job a /proc of its own, which LibreOffice and Java need.
        procMount: Unmasked
      volumeMounts:
        - name: socket
          mountPath: /run/pdfx
        - name: workspaces
          mountPath: /tmp
  containers:
    # Replace the image and the command with your own. The client is /opt/pdfx/pdfx-exec.
    - name: app
      image: docker.io/library/debian:trixie-slim
      command: [sleep, infinity]
      env:
        - name: PDFX_SOCKET
          value: /run/pdfx/socket
      securityContext: *locked-down
      volumeMounts:
        - name: socket
          mountPath: /run/pdfx
          readOnly: true
        - name: client
          mountPath: /opt/pdfx
          readOnly: true
  volumes:
    - name: socket
      emptyDir: {}
    - name: client
      emptyDir: {}
    - name: workspaces
      emptyDir:
        # Keep it above jobs times --disk (2G), plus their inputs. At this limit, Kubernetes evicts the pod.
        sizeLimit: 10Gi
