{{- range list "plan" "checkpoint" "invariant" "sandbox" }}
{{- $it := dict "root" $ "service" . }}
---
# It has no rights in the cluster. It is there to be given a cloud identity, such as one for the bucket.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "takeback.metadata" $it | nindent 2 }}
  annotations: {{ (include "takeback.values" $it | fromYaml).serviceAccountAnnotations | toJson }}
automountServiceAccountToken: false
{{- end }}
