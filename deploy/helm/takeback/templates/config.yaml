{{- $tokens := include "takeback.tokens" (dict "root" $) | fromYaml }}
{{- if $tokens.hasIssuers }}
{{- $issuers := $tokens.issuers }}
{{- with $tokens.kubernetes }}
{{- if .enabled }}
  {{- $accounts := list }}
  {{- range list "plan" "checkpoint" "invariant" }}
    {{- $account := include "takeback.account" (dict "root" $ "service" .) }}
    {{- $accounts = append $accounts (printf "system:serviceaccount:%s:%s" $.Release.Namespace $account) }}
  {{- end }}
  {{- $services := dict "claims" (dict "sub" $accounts) "role" "service" "namespaces" "*" }}
  {{- $files := "/var/run/secrets/takeback/kubernetes" }}
  {{- $cluster := dict
    "audience" .audience
    "keys_url" .keysUrl
    "ca_file" (print $files "/ca.crt")
    "token_file" (print $files "/api-token")
    "rules" (prepend .rules $services)
  }}
  {{- with .issuer }}{{ $_ := set $cluster "issuer" . }}{{ end }}
  {{- $issuers = prepend $issuers $cluster }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "takeback.metadata" (dict "root" $ "service" "config") | nindent 2 }}
data:
  issuers.yaml: {{ dict "issuers" $issuers | toJson | quote }}
{{- end }}
