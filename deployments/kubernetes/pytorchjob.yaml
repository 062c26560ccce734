# The training stage alone, under torchrun, on one to four nodes. Needs Kubeflow's Training Operator 1.9.
# Name your image, and give `args` the options with which `bert-pipeline run --until balance` prepared the workspace.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: bert-train
  namespace: bert-pipeline
spec:
  nprocPerNode: "8"
  elasticPolicy:
    rdzvBackend: c10d
    rdzvId: bert-train
    rdzvPort: 44000
    minReplicas: 1
    maxReplicas: 4
    maxRestarts: 3
  runPolicy:
    backoffLimit: 20
    cleanPodPolicy: Running
  pytorchReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template:
        metadata:
          annotations:
            sidecar.istio.io/inject: "false"
            karpenter.sh/do-not-disrupt: "true"
        spec:
          serviceAccountName: bert-pipeline
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: pytorch
              image: registry.example.com/bert-pipeline:latest
              command: [bert-pipeline, train]
              args: [--recipe, bert-base]
              resources:
                limits: {nvidia.com/gpu: "8"}
              volumeMounts:
                - {name: workspace, mountPath: /workspace}
                - {name: shared-memory, mountPath: /dev/shm}
          volumes:
            - name: workspace
              persistentVolumeClaim: {claimName: workspace}
            - name: shared-memory
              emptyDir: {medium: Memory}
