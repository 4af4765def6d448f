apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "kubestow.metadata" (list . "") }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "kubestow.selector" . | nindent 6 }}
{{- if and (not .Values.priorityClassName) (ne .Values.mode "observe") }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
{{ include "kubestow.globalMetadata" (list . "") }}
description: For kubestow's own pods.
value: 1000000000
{{- end }}
