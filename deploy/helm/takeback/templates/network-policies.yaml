{{- if .Values.networkPolicy.enabled }}
{{- $calls := dict
  "plan" (list "checkpoint" "invariant" "sandbox")
  "invariant" (list "checkpoint" "sandbox")
  "checkpoint" (list "sandbox")
  "sandbox" (list)
}}
{{- range $service, $called := $calls }}
{{- $it := dict "root" $ "service" $service }}
{{- $callers := $.Values.networkPolicy.clients }}
{{- $egress := concat $.Values.networkPolicy.egress (include "takeback.values" $it | fromYaml).egress }}
{{- $tokens := include "takeback.tokens" $it | fromYaml }}
{{- if $tokens.hasIssuers }}{{ $egress = concat $egress $tokens.egress }}{{ end }}
{{- $ports := list (dict "port" $.Values.port) }}
{{- range $other, $itsCalls := $calls }}
  {{- $labels := include "takeback.selector" (dict "root" $ "service" $other) | fromYaml }}
  {{- $pods := dict "podSelector" (dict "matchLabels" $labels) }}
  {{- if has $service $itsCalls }}{{ $callers = append $callers $pods }}{{ end }}
  {{- if has $other $called }}{{ $egress = append $egress (dict "to" (list $pods) "ports" $ports) }}{{ end }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "takeback.metadata" $it | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "takeback.selector" $it | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- /* A rule with nobody in `from` would let everybody in. */}}
  {{- if $callers }}
  ingress: {{- list (dict "from" $callers "ports" $ports) | toYaml | nindent 4 }}
  {{- end }}
  egress: {{- toYaml $egress | nindent 4 }}
{{- end }}
{{- end }}
