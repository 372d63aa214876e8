{{- range $kind, $secret := .Values.secrets }}
{{- if $secret.data }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ required (printf "secrets.%s.name is needed with its data" $kind) $secret.name | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "takeback.labels" (dict "root" $ "service" "secrets") | nindent 4 }}
  {{- if eq $kind "databases" }}
  # The migrations need it before anything else is installed.
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
  {{- end }}
data:
  {{- range $key, $value := $secret.data }}
  {{ quote $key }}: {{ toString $value | b64enc | quote }}
  {{- end }}
{{- end }}
{{- end }}
