{{/* A service's variables. Secret files are under /var/run, which steps cannot see; they can read /etc. */}}
{{- define "takeback.environment" -}}
{{- $values := .root.Values -}}
{{- $own := include "takeback.values" . | fromYaml -}}
{{- $tokens := include "takeback.tokens" . | fromYaml -}}
{{- $namespaces := include "takeback.namespaces" . | fromJson -}}
{{- $files := "/var/run/secrets/takeback" -}}
{{- $env := dict
  "TAKEBACK_LISTEN" (printf "%s:%d" $values.listenAddress (int $values.port))
  "TAKEBACK_HEALTH_LISTEN" (printf "%s:%d" $values.listenAddress (int $values.healthPort))
  "TAKEBACK_DATA_DIR" "/var/lib/takeback/data"
  "TAKEBACK_TLS_CERT_FILE" (print $files "/tls/tls.crt")
  "TAKEBACK_TLS_KEY_FILE" (print $files "/tls/tls.key")
  "TAKEBACK_SHUTDOWN_DELAY_SECONDS" $values.shutdown.delaySeconds
  "TAKEBACK_SHUTDOWN_GRACE_SECONDS" $values.shutdown.graceSeconds
  "OTEL_RESOURCE_ATTRIBUTES" (printf "k8s.namespace.name=%s,k8s.pod.name=$(POD_NAME)" .root.Release.Namespace)
-}}
{{- if $values.secrets.tokens.name }}
  {{- $_ := set $env "TAKEBACK_TOKEN_KEYS_FILE" (print $files "/tokens/keys.pub") }}
  {{- $_ := set $env "TAKEBACK_REVOKED_TOKENS_FILE" (print $files "/tokens/revoked") }}
{{- end }}
{{- if $tokens.hasIssuers }}
  {{- $_ := set $env "TAKEBACK_TOKEN_ISSUERS_FILE" "/var/run/takeback/issuers.yaml" }}
{{- end }}
{{- with $values.pruning }}
  {{- if and .keepPlansDays (not .intervalHours) }}{{ fail "pruning.keepPlansDays needs pruning.intervalHours." }}{{ end }}
  {{- with .intervalHours }}{{ $_ := set $env "TAKEBACK_PRUNE_INTERVAL_HOURS" . }}{{ end }}
  {{- with .keepPlansDays }}{{ $_ := set $env "TAKEBACK_KEEP_PLANS_DAYS" . }}{{ end }}
  {{- if and .keepCheckpointsDays (eq $.service "checkpoint") }}
    {{- $_ := set $env "TAKEBACK_RETENTION_DAYS" .keepCheckpointsDays }}
  {{- end }}
{{- end }}
{{- if $values.tls.mutual }}
  {{- $_ := set $env "TAKEBACK_TLS_CLIENT_CA_FILE" (print $files "/tls/ca.crt") }}
{{- end }}
{{- if eq .service "sandbox" }}
  {{- $_ := merge $env (dict
    "TAKEBACK_REPLICA" "$(POD_NAME)"
    "TAKEBACK_MAX_WORKSPACES" $own.maxWorkspaces
    "TAKEBACK_ALLOWED_HOSTS" $own.allowedHosts
    "TAKEBACK_ALLOWED_ROOTS" $own.allowedRoots
    "TAKEBACK_PRIVATE_DIRS" (list $files)
    "TAKEBACK_MAX_CALLS" (max 64 (mul 2 $own.maxWorkspaces))
  ) }}
  {{- with $own.allowedRegistries }}{{ $_ := set $env "TAKEBACK_ALLOWED_REGISTRIES" . }}{{ end }}
  {{- with $own.insecureRegistries }}{{ $_ := set $env "TAKEBACK_INSECURE_REGISTRIES" . }}{{ end }}
  {{- with $namespaces.locations }}{{ $_ := set $env "TAKEBACK_NAMESPACE_LOCATIONS" . }}{{ end }}
  {{- if $namespaces.secrets }}{{ $_ := set $env "TAKEBACK_NAMESPACE_SECRETS_DIR" (print $files "/namespaces") }}{{ end }}
  {{- if $values.secrets.git.name }}
    {{- $_ := set $env "GIT_CONFIG_GLOBAL" (print $files "/git/config") }}
  {{- end }}
{{- else }}
  {{- range list "checkpoint" "invariant" "sandbox" }}
    {{- $address := printf "%s:%d" (include "takeback.host" (dict "root" $.root "service" .)) (int $values.port) }}
    {{- $_ := set $env (printf "TAKEBACK_%s_ADDRESS" (upper .)) $address }}
  {{- end }}
  {{- $_ := merge $env (dict
    "TAKEBACK_SANDBOX_REPLICA_ADDRESS" (print "{replica}." $env.TAKEBACK_SANDBOX_ADDRESS)
    "TAKEBACK_TLS_CA_FILE" (print $files "/tls/ca.crt")
    "TAKEBACK_TLS_SERVER_NAME" $values.tls.serverName
    "TAKEBACK_TOKEN_FILE" (print $files (ternary "/kubernetes/token" "/tokens/service-token" $tokens.projected))
  ) }}
{{- end }}
{{- if eq .service "plan" }}
  {{- $_ := set $env "TAKEBACK_GATEWAY" true }}
  {{- with $namespaces.quotas }}{{ $_ := set $env "TAKEBACK_NAMESPACE_QUOTAS" . }}{{ end }}
  {{- /* Its steps get their time in the drain, after which only waiting callers are left. */}}
  {{- $_ := set $env "TAKEBACK_DRAIN_SECONDS" $values.shutdown.graceSeconds }}
  {{- $_ := set $env "TAKEBACK_SHUTDOWN_GRACE_SECONDS" 5 }}
  {{- /* Long enough for a database to fail over. */}}
  {{- $_ := set $env "TAKEBACK_OUTAGE_SECONDS" 60 }}
{{- end }}
{{- if eq .service "checkpoint" }}
  {{- $_ := merge $env (dict
    "TAKEBACK_CONTENT_URL" $values.content.url
    "TAKEBACK_S3_ENDPOINT" $values.content.endpoint
    "TAKEBACK_S3_REGION" $values.content.region
  ) }}
{{- end }}
{{- include "takeback.variables" (dict "root" .root "service" .service "env" $env) }}
{{- if and (eq .service "checkpoint") $values.secrets.s3.name }}
{{- range list "access-key-id" "secret-access-key" }}
- name: TAKEBACK_S3_{{ . | replace "-" "_" | upper }}
  valueFrom:
    secretKeyRef: {name: {{ $values.secrets.s3.name | quote }}, key: {{ . }}}
{{- end }}
{{- end }}
{{- end }}

{{/* The variables in `env`, under those that the values give, with those that a migration needs too. */}}
{{- define "takeback.variables" -}}
{{- $env := .env -}}
{{- range $given := list .root.Values.env (include "takeback.values" . | fromYaml).env }}
  {{- range $name, $value := $given }}{{ $_ := set $env $name $value }}{{ end }}
{{- end -}}
- name: POD_NAME
  valueFrom: {fieldRef: {fieldPath: metadata.name}}
- name: POD_IP
  valueFrom: {fieldRef: {fieldPath: status.podIP}}
- name: TAKEBACK_DATABASE_URL
  valueFrom:
    secretKeyRef: {name: {{ .root.Values.secrets.databases.name | quote }}, key: {{ .service }}}
{{- range $name, $value := $env }}
- name: {{ $name }}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
{{- end }}
{{- end }}
