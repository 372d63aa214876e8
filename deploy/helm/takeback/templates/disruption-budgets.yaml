{{- range list "plan" "checkpoint" "invariant" "sandbox" }}
{{- $it := dict "root" $ "service" . }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "takeback.metadata" $it | nindent 2 }}
spec:
  maxUnavailable: {{ (include "takeback.values" $it | fromYaml).maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "takeback.selector" $it | nindent 6 }}
{{- end }}
