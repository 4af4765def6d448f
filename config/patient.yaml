# Slow, jittered retries, for a cluster with many pods that wait for long.
apiVersion: kubestow.io/v1alpha1
kind: ExtenderConfiguration
requeue:
  minRetryDelay: 5s
  maxRetryDelay: 300s
  batchSize: 50
  enableJitter: true
