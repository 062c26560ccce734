# What every pod shares: the workspace, and the identity that may use S3.
apiVersion: v1
kind: Namespace
metadata:
  name: bert-pipeline
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bert-pipeline
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: workspace
spec:
  accessModes: [ReadWriteMany]
  storageClassName: shared
  resources:
    requests:
      storage: 1200Gi
