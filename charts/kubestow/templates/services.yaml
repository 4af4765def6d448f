{{- if not .Values.bypass }}
# Every ready replica.
apiVersion: v1
kind: Service
{{ include "kubestow.metadata" (list . "-admin") }}
    app.kubernetes.io/component: admin
spec:
  selector:
    {{- include "kubestow.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: 8889, targetPort: admin}
    {{- if .Values.webhook.enabled }}
    - {name: webhook, port: 443, targetPort: webhook}
    {{- end }}
{{- end }}
{{- if eq .Values.mode "attach" }}
---
# The leader alone. It puts this label on its own pod, and takes it off the others.
apiVersion: v1
kind: Service
{{ include "kubestow.metadata" (list . "") }}
spec:
  {{- with .Values.attach.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector:
    {{- include "kubestow.selector" . | nindent 4 }}
    kubestow.io/leader: {{ include "kubestow.lease" . }}
  ports:
    - {name: verbs, port: 8888, targetPort: verbs}
{{- end }}
