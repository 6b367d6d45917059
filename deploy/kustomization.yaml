# docs/production.md says how to use these. `make manifests` validates them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gateway
resources: [namespace.yaml, deployment.yaml, service.yaml, scaling.yaml]
images:
  - {name: resilient-gateway, newName: registry.example/resilient-gateway, newTag: "1"}
# The ConfigMap's name ends in a hash of its files. So a change is rolled out, and an invalid one stops at the first pod.
configMapGenerator:
  - {name: gateway, files: [gateway.yaml]}
