# A Prefect server, and the worker that runs the flow. With a server of your own, keep only the worker.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: prefect  # SQLite needs a disk of its own, and not the shared one
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: prefect
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: prefect}
  template:
    metadata:
      labels: {app: prefect}
    spec:
      serviceAccountName: prefect
      enableServiceLinks: false  # otherwise Prefect would read variables such as PREFECT_PORT as settings
      securityContext: {fsGroup: 10001}
      containers:
        - name: server
          image: bert-pipeline
          command: [prefect, server, start, --host, 0.0.0.0]
          env:
            - {name: PREFECT_HOME, value: /prefect}
            - name: PREFECT_SERVER_API_AUTH_STRING
              valueFrom:
                secretKeyRef: {name: prefect-login, key: login}
            - {name: PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS, value: "http://127.0.0.1:4200"}
            - {name: PREFECT_SERVER_UI_API_URL, value: /api}
            - {name: PREFECT_SERVER_UI_STATIC_DIRECTORY, value: /home/bert/ui}
            - {name: PREFECT_SERVER_ANALYTICS_ENABLED, value: "false"}
            - name: PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE
              value: prefect.server.concurrency.lease_storage.filesystem
          readinessProbe:
            httpGet: {path: /api/health, port: 4200}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          volumeMounts:
            - {name: state, mountPath: /prefect}
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: prefect}
---
apiVersion: v1
kind: Service
metadata:
  name: prefect
spec:
  selector: {app: prefect}
  ports:
    - port: 4200
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: prefect-worker
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: prefect-worker}
  template:
    metadata:
      labels: {app: prefect-worker}
      annotations:
        karpenter.sh/do-not-disrupt: "true"
    spec:
      serviceAccountName: prefect-worker
      terminationGracePeriodSeconds: 180  # its runs save a checkpoint first
      enableServiceLinks: false
      containers:
        - name: worker
          image: bert-pipeline
          env:
            - {name: PREFECT_API_URL, value: "http://prefect:4200/api"}
            - name: PREFECT_API_AUTH_STRING
              valueFrom:
                secretKeyRef: {name: prefect-login, key: login}
            - {name: HF_HOME, value: /workspace/huggingface}  # where Ray's nodes find a model from the Hub
            - name: RAY_AUTH_TOKEN
              valueFrom:
                secretKeyRef: {name: bert, key: auth_token}
          resources:
            requests: {cpu: "2", memory: 4Gi}
          volumeMounts:
            - {name: workspace, mountPath: /workspace}
      volumes:
        - name: workspace
          persistentVolumeClaim: {claimName: workspace}
