# A worker that runs jobs with no capability and no privileged container. Kubernetes 1.30 or later.
#
# First copy deploy/docker/seccomp.json to /var/lib/kubelet/seccomp/pdfx-sandbox.json on each node.
apiVersion: v1
kind: Pod
metadata:
  name: document-worker
spec:
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    seccompProfile:
      type: Localhost
      localhostProfile: pdfx-sandbox.json
    # The runtime's default profile refuses every mount, even in the job's own namespace.
    appArmorProfile:
      type: Unconfined
  # LibreOffice and Java need a /proc. For them, add `hostUsers: false` here and
  # `procMount: Unmasked` to each container's securityContext.
  initContainers:
    # A node that cannot run jobs fails here, with the fix in this container's log.
    - name: check
      image: document-worker:1.0
      command: [pdfx-exec, check]
      securityContext: &locked-down
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      volumeMounts: &workspaces
        - name: workspaces
          mountPath: /tmp
  containers:
    - name: worker
      image: document-worker:1.0
      securityContext: *locked-down
      volumeMounts: *workspaces
      resources:
        requests:
          cpu: "2"
        limits:
          # Above --memory for each job that runs at once, so that the budget is reached first.
          memory: 5Gi
  volumes:
    - name: workspaces
      emptyDir:
        sizeLimit: 5Gi
