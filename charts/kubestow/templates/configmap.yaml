apiVersion: v1
kind: ConfigMap
{{ include "kubestow.metadata" (list . "") }}
data:
  extender.yaml: |
    {{- include "kubestow.extenderConfiguration" . | nindent 4 }}
  {{- if ne .Values.mode "observe" }}
  scheduler.yaml: |
    {{- include "kubestow.schedulerConfiguration" . | nindent 4 }}
  {{- end }}
