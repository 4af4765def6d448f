{{- /* What values.schema.json could refuse, but not explain. */ -}}
{{- if and .Values.bypass (ne .Values.mode "scheduler") }}
{{- fail "bypass needs mode: scheduler. When attached, remove the extender from your scheduler's configuration" }}
{{- end }}
{{- if and .Values.webhook.enabled (eq .Values.mode "observe") }}
{{- fail "mode: observe changes nothing, so it has no webhook" }}
{{- end }}
{{- if and (eq .Values.mode "scheduler") (has .Values.schedulerName (list "default-scheduler" "kube-scheduler" (include "kubestow.lease" .))) }}
{{- fail (printf "schedulerName %s is taken. To serve the cluster's own scheduler, use mode: attach" .Values.schedulerName) }}
{{- end }}
{{- if or (hasKey .Values.config "attached") (hasKey .Values.config "schedulerNames") }}
{{- fail "config.attached and config.schedulerNames follow from mode, schedulerName and attach.schedulerNames" }}
{{- end }}
{{- if and .Values.webhook.enabled .Values.tls.existingSecret (not .Values.tls.caBundle) }}
{{- fail "the webhook with tls.existingSecret needs tls.caBundle" }}
{{- end }}
