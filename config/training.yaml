# Racks, an order that favours pods as they age, and defragmentation of inference servers.
apiVersion: kubestow.io/v1alpha1
kind: ExtenderConfiguration
topology:
  levels: [topology.kubernetes.io/zone, example.com/rack]
requeue:
  queueSort:
    name: AgeingSort
    args: {priorityPerMinute: 10}
defrag:
  enabled: true
  selector: {tier: inference}
