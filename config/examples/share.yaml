apiVersion: v1
kind: Pod
metadata:
  name: share
spec:
  schedulerName: kubestow
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 4096
          nvidia.com/gpucores: 25
