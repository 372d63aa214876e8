{{- range list "plan" "checkpoint" "invariant" "sandbox" }}
{{- $it := dict "root" $ "service" . }}
{{- $own := include "takeback.values" $it | fromYaml }}
{{- if not $own.serviceAccountName }}
{{- range $hook := list dict (include "takeback.copyForMigrations" $it | fromYaml) }}
---
# It has no rights in the cluster. It is the service's identity, for the other services and for a cloud's bucket.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "takeback.metadata" $it | nindent 2 }}
  annotations: {{ merge (dict) $hook $own.serviceAccountAnnotations | toJson }}
automountServiceAccountToken: false
{{- end }}
{{- end }}
{{- end }}
