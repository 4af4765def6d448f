{{- define "kubestow.extenderConfiguration" -}}
{{- $attached := eq .Values.mode "attach" -}}
{{- $names := ternary .Values.attach.schedulerNames (list .Values.schedulerName) $attached -}}
{{- $ours := dict "apiVersion" "kubestow.io/v1alpha1" "kind" "ExtenderConfiguration" "attached" $attached "schedulerNames" $names -}}
{{ mergeOverwrite $ours (deepCopy .Values.config) | toYaml }}
{{- end -}}

{{/* What `kubestow scheduler-config` prints. tests/cluster/test_chart.py holds the two equal. */}}
{{- define "kubestow.schedulerConfiguration" -}}
{{- $config := include "kubestow.extenderConfiguration" . | fromYaml -}}
{{- $names := $config.schedulerNames -}}
{{- range $config.profiles }}{{ $names = append $names .schedulerName | compact | uniq }}{{ end -}}
{{- $ignored := list "nvidia.com/gpumem" "nvidia.com/gpumem-percentage" "nvidia.com/gpucores" "nvidia.com/priority" -}}
{{- $ignored = concat $ignored ($config.ignoredResources | default list) | uniq -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
percentageOfNodesToScore: 100
{{- if not $config.attached }}
leaderElection:
  leaderElect: true
  resourceName: {{ first $names | quote }}
clientConnection:
  qps: 200
  burst: 400
{{- end }}
profiles:
{{- range $names }}
  - schedulerName: {{ quote . }}
    {{- if $.Values.bypass }}
    {{- include "kubestow.bypassPlugins" $ | nindent 4 }}
    {{- else if not $config.attached }}
    pluginConfig:
      - name: NodeResourcesFit
        args:
          ignoredResources: {{ toJson $ignored }}
    {{- end }}
{{- end }}
{{- if not .Values.bypass }}
extenders:
  - urlPrefix: {{ include "kubestow.url" . | quote }}
    filterVerb: filter
    prioritizeVerb: prioritize
    bindVerb: bind
    preemptVerb: preempt
    weight: 1
    httpTimeout: {{ $config.httpTimeout | default "30s" }}
    nodeCacheCapable: true
    ignorable: false
    {{- if $config.attached }}
    tlsConfig:
      serverName: {{ include "kubestow.serviceHost" . }}
      caFile: {{ .Values.attach.clientTLSDir }}/ca.crt
      certFile: {{ .Values.attach.clientTLSDir }}/tls.crt
      keyFile: {{ .Values.attach.clientTLSDir }}/tls.key
    managedResources:
      {{- range concat (include "kubestow.countedResources" . | splitList " ") ($config.gpuResources | default list) $ignored | uniq }}
      - {name: {{ quote . }}, ignoredByScheduler: {{ has . $ignored }}}
      {{- end }}
    {{- end }}
{{- end }}
{{- end -}}

{{- define "kubestow.url" -}}
{{- $address := .Values.attach.clusterIP -}}
{{- if ne .Values.mode "attach" -}}
http://127.0.0.1:8888
{{- else if contains ":" $address -}}
https://[{{ $address }}]:8888
{{- else -}}
https://{{ $address | default (include "kubestow.serviceHost" .) }}:8888
{{- end -}}
{{- end -}}

{{- define "kubestow.countedResources" -}}
nvidia.com/gpu nvidia.com/gpu.shared
{{- range list
  "1g.5gb" "1g.6gb" "1g.10gb" "1g.12gb" "1g.18gb" "1g.20gb" "1g.23gb" "1g.24gb"
  "1g.35gb" "1g.45gb" "2g.10gb" "2g.12gb" "2g.20gb" "2g.24gb" "2g.35gb" "2g.45gb"
  "3g.20gb" "3g.40gb" "3g.47gb" "3g.71gb" "3g.90gb" "4g.20gb" "4g.24gb" "4g.40gb"
  "4g.47gb" "4g.71gb" "4g.90gb" "7g.40gb" "7g.80gb" "7g.94gb" "7g.141gb" "7g.180gb"
}} nvidia.com/mig-{{ . }}{{ end -}}
{{- end -}}

{{/*
In a bypass no resource is ignored, so a share fits no node and waits. kube-scheduler itself now
has to keep pods in the pool.
*/}}
{{- define "kubestow.bypassPlugins" -}}
{{- $rules := list -}}
{{- range $key, $value := .Values.config.nodeSelector -}}
{{- $rules = append $rules (dict "key" $key "operator" "In" "values" (list $value)) -}}
{{- end -}}
{{- range $key, $value := .Values.bypassAvoidsNodes -}}
{{- $rules = append $rules (dict "key" $key "operator" "NotIn" "values" (list $value)) -}}
{{- end -}}
{{- if $rules -}}
pluginConfig:
  - name: NodeAffinity
    args:
      addedAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
            - matchExpressions: {{ toJson $rules }}
{{- end -}}
{{- end -}}
