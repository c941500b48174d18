# Trains as an Indexed Job: index 0 coordinates, 1 and 2 serve, and the other five work.
# This has not been run on a real Kubernetes. Pod failure policies are stable from version 1.31.
# Supply an image with `muster` on PATH, and a ReadWriteMany claim that holds the data.
apiVersion: batch/v1
kind: Job
metadata:
  name: muster
spec:
  completionMode: Indexed
  # Both must be 1 + --servers + --workers.
  completions: 8
  parallelism: 8
  backoffLimit: 32
  podFailurePolicy:
    rules:
      # An eviction is not the run's fault.
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
      # Stopped and resumable: when the coordinator or a server is evicted, every pod exits so.
      - action: Ignore
        onExitCodes:
          containerName: muster
          operator: In
          values: [143]
      # Bad flags or input: trying again cannot help.
      - action: FailJob
        onExitCodes:
          containerName: muster
          operator: In
          values: [2]
  template:
    spec:
      restartPolicy: Never
      # Time to write a checkpoint after SIGTERM.
      terminationGracePeriodSeconds: 120
      containers:
        - name: muster
          image: registry.example.com/muster:latest
          command: [muster]
          args:
            - train
            - /shared/clicks.csv
            - --label=label
            - --out=/shared/run
            - --servers=2
            - --workers=5
            - --threads=2
            # Also how long the run waits for a pod to be replaced.
            - --timeout=2m
          resources:
            requests:
              cpu: "2"
              memory: 4Gi
          volumeMounts:
            - name: shared
              mountPath: /shared
      volumes:
        - name: shared
          persistentVolumeClaim:
            claimName: muster-shared
