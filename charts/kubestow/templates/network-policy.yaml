{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "kubestow.metadata" (list . "") }}
spec:
  podSelector:
    matchLabels:
      {{- include "kubestow.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  # No selector matches the API server or a static pod, so these rules name ports, not peers.
  ingress:
    - ports:
        - port: 8889
      {{- with .Values.networkPolicy.adminFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if eq .Values.mode "attach" }}
    - ports:
        - port: 8888
    {{- end }}
    {{- if include "kubestow.hasWebhook" . }}
    - ports:
        - port: 8443
    {{- end }}
{{- end }}
