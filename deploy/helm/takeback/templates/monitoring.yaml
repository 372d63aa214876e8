{{- $monitoring := .Values.monitoring | default dict }}
{{- if dig "alerts" "enabled" false $monitoring }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "takeback.metadata" (dict "root" $ "service" "alerts") | nindent 2 }}
    {{- with $monitoring.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{ .Files.Get "monitoring/alerts.yaml" | fromYaml | toJson }}
{{- end }}
{{- if dig "dashboard" "enabled" false $monitoring }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "takeback.metadata" (dict "root" $ "service" "dashboard") | nindent 2 }}
    {{- with $monitoring.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  takeback.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
