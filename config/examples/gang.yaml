apiVersion: batch/v1
kind: Job
metadata:
  name: gang
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels:
        scheduling.x-k8s.io/pod-group: gang
      annotations:
        kubestow.io/group-size: "2"
        kubestow.io/required-topology: example.com/rack
    spec:
      schedulerName: kubestow
      restartPolicy: Never
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            limits:
              nvidia.com/gpu: 2
