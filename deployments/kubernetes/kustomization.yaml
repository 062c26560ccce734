# Name your image here, and apply the folder: kubectl apply --kustomize deployments/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: bert-pipeline
resources: [workspace.yaml, ray-cluster.yaml, prefect.yaml]
images:
  - name: bert-pipeline
    newName: registry.example.com/bert-pipeline
    newTag: latest
