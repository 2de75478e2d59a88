# Three nodes on Kubernetes. See docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [kubernetes.yaml]

# Name the image that you built and pushed.
images:
  - name: dotbus
    newName: registry.example.com/dotbus
    newTag: v0.1.0

# The map's name ends in a hash of the file, so a change restarts the nodes one by one.
configMapGenerator:
  - name: dotbus
    files: [dotbus.conf]
