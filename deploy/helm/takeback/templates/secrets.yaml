{{- range $kind, $secret := .Values.secrets }}
{{- if $secret.data }}
{{- $hooks := list dict }}
{{- /* The migrations need these before anything else is installed. */}}
{{- if eq $kind "databases" }}
  {{- $hooks = list (dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-weight" "-1") }}
{{- else if eq $kind "tls" }}
  {{- $hooks = append $hooks (include "takeback.copyForMigrations" $ | fromYaml) }}
{{- end }}
{{- range $hook := $hooks }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ required (printf "secrets.%s.name is needed with its data" $kind) $secret.name | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "takeback.labels" (dict "root" $ "service" "secrets") | nindent 4 }}
  annotations: {{ toJson $hook }}
data:
  {{- range $key, $value := $secret.data }}
  {{ quote $key }}: {{ toString $value | b64enc | quote }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
