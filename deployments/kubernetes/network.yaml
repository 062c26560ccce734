# A pod can be reached only as listed here. The cluster's network plugin must enforce NetworkPolicies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: closed
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: prefect
spec:
  podSelector:
    matchLabels: {app: prefect}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: prefect-worker}
      ports:
        - port: 4200
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ray-jobs
spec:
  podSelector:
    matchLabels: {app: ray, role: head}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: prefect-worker}
      ports:
        - port: 8265
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ray  # Ray and NCCL choose their ports as they go
spec:
  podSelector:
    matchLabels: {app: ray}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: ray}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bert-train
spec:
  podSelector:
    matchLabels: {app: bert-train}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: bert-train}
