# Converts an archive on a shared volume with 16 pods, 8 at a time. Kubernetes 1.30 or later.
#
# First copy deploy/docker/seccomp.json to /var/lib/kubelet/seccomp/pdfx-sandbox.json on each node.
# The image needs pdfx-exec, sh and the tool. Applied again, the Job does only what has changed.
apiVersion: batch/v1
kind: Job
metadata:
  name: convert-archive
spec:
  completionMode: Indexed
  # SHARDS below must be the same number.
  completions: 16
  parallelism: 8
  # A pod that is lost is replaced, and goes on from its shard's report.
  backoffLimitPerIndex: 6
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
      # The shard is finished, and some documents failed. Another pod would find the same.
      - action: FailIndex
        onExitCodes:
          containerName: batch
          operator: In
          values: [1]
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: Localhost
          localhostProfile: pdfx-sandbox.json
        appArmorProfile:
          type: Unconfined
      containers:
        - name: batch
          image: document-worker:1.0
          workingDir: /data
          env:
            - name: SHARDS
              value: "16"
          command:
            - sh
            - -ec
            # Kubernetes counts from 0, and --shard from 1.
            - |
              shard=`expr "$JOB_COMPLETION_INDEX" + 1`
              mkdir -p reports || exit 125
              exec pdfx-exec batch -r --shard "$shard/$SHARDS" \
                --report "reports/$shard-of-$SHARDS.jsonl" --resume \
                --memory 1G -o '{stem}.txt' --output-dir text --each archive -- pdftotext {}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # These limits choose -j: a job for each core, as far as each can have its --memory.
          resources:
            limits:
              cpu: "4"
              memory: 5Gi
          volumeMounts:
            - name: data
              mountPath: /data
            - name: workspaces
              mountPath: /tmp
      volumes:
        # Its access mode must be ReadWriteMany, and user 10001 must be able to write to it.
        - name: data
          persistentVolumeClaim:
            claimName: documents
        - name: workspaces
          emptyDir:
            sizeLimit: 10Gi
