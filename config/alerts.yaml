# A Prometheus rule file. For the Prometheus Operator, make `groups` a PrometheusRule's `spec.groups`.
groups:
  - name: kubestow
    rules:
      - alert: KubestowNoLeader
        expr: max by (namespace, job) (kubestow_leader) == 0 or absent(kubestow_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of kubestow leads, so its pods are not being placed.
          description: Look at /readyz on the admin port, at the logs and at the Lease.
      - alert: KubestowWatchStale
        expr: kubestow_watch_silence_seconds > 180
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: kubestow has not heard of {{ $labels.resource }} from the API server for minutes.
          description: Its ledger may be out of date. The log of {{ $labels.instance }} has the cause.
      - alert: KubestowBindsFailing
        expr: |
          sum by (namespace, job) (rate(kubestow_requests_total{verb="bind", result!="bound"}[5m]))
            / sum by (namespace, job) (rate(kubestow_requests_total{verb="bind"}[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than a fifth of kubestow's binds fail.
          description: The log has "bind failed" with the pod, the node and the cause.
      - alert: KubestowRefusesPods
        expr: kubestow_extender_refused_pods > 0 and kubestow_leader == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pods wait although kube-scheduler sees room, so no autoscaler acts."
          description: "`kubestow top` lists them, and `kubestow explain POD` says why."
      - alert: KubestowPluginLacksData
        expr: kubestow_plugin_healthy == 0 and ignoring (plugin) kubestow_leader == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Plugin {{ $labels.plugin }} lacks its data, and pods are placed without it.
          description: For RealLoad, check its Prometheus address and that its queries return samples.
