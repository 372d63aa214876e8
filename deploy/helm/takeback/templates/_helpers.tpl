{{/* Each of these takes a dict of `root` (the chart's context) and `service` (a service's name). */}}

{{/* Short enough that a StatefulSet's pod names and revision labels stay DNS labels. */}}
{{- define "takeback.name" -}}
{{ .root.Release.Name | replace "." "-" | trunc 36 | trimSuffix "-" }}-{{ .service }}
{{- end }}

{{- define "takeback.host" -}}
{{ include "takeback.name" . }}.{{ .root.Release.Namespace }}.svc.{{ .root.Values.clusterDomain }}
{{- end }}

{{/* A service's values, over the defaults. */}}
{{- define "takeback.values" -}}
{{ mergeOverwrite (deepCopy .root.Values.defaults) (deepCopy (get .root.Values .service)) | toYaml }}
{{- end }}

{{/* `helm upgrade --reuse-values` keeps the old chart's defaults, so any value that is newer than 0.1.0 may be missing. */}}
{{- define "takeback.tokens" -}}
{{- $kubernetes := dict "enabled" false "forServices" true "audience" "takeback" "rules" list "issuer" ""
  "keysUrl" "https://kubernetes.default.svc/openid/v1/jwks"
-}}
{{- $egress := list (dict "ports" (list (dict "port" 443) (dict "port" 6443))) -}}
{{- $defaults := dict "issuers" list "kubernetes" $kubernetes "egress" $egress -}}
{{- $tokens := mergeOverwrite $defaults (deepCopy (.root.Values.tokens | default dict)) -}}
{{- $_ := set $tokens "hasIssuers" (or $tokens.kubernetes.enabled (not (empty $tokens.issuers))) -}}
{{- $_ := set $tokens "projected" (and $tokens.kubernetes.enabled $tokens.kubernetes.forServices) -}}
{{- if not (or $tokens.projected .root.Values.secrets.tokens.name) -}}
  {{- fail "The services need a token. Name a Secret in secrets.tokens, or set tokens.kubernetes.enabled and forServices." -}}
{{- end -}}
{{ toYaml $tokens }}
{{- end }}

{{/* The value `namespaces`, as two settings and the sources of a volume. */}}
{{- define "takeback.namespaces" -}}
{{- $quotas := dict -}}
{{- $locations := dict -}}
{{- $secrets := list -}}
{{- range $namespace, $its := .root.Values.namespaces -}}
  {{- with $its.quota -}}
    {{- $quota := dict -}}
    {{- range $name, $limit := . -}}
      {{- $_ := set $quota (snakecase $name) (ternary nil $limit (eq (toString $limit) "unlimited")) -}}
    {{- end -}}
    {{- $_ := set $quotas $namespace $quota -}}
  {{- end -}}
  {{- with pick $its "hosts" "roots" }}{{ $_ := set $locations $namespace . }}{{ end -}}
  {{- range $name, $from := $its.secrets -}}
    {{- /* One team's missing Secret must not keep the pods from starting. A step that names it is refused. */ -}}
    {{- $items := list (dict "key" $from.key "path" (printf "%s/%s" $namespace $name)) -}}
    {{- $secrets = append $secrets (dict "secret" (dict "name" $from.name "optional" true "items" $items)) -}}
  {{- end -}}
{{- end -}}
{{ dict "quotas" $quotas "locations" $locations "secrets" $secrets | toJson }}
{{- end }}

{{- define "takeback.account" -}}
{{ (include "takeback.values" . | fromYaml).serviceAccountName | default (include "takeback.name" .) }}
{{- end }}

{{/* What the migrations need must exist before anything is installed. Helm deletes such a copy when they are done. */}}
{{- define "takeback.copyForMigrations" -}}
helm.sh/hook: pre-install
helm.sh/hook-weight: "-1"
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- define "takeback.selector" -}}
app.kubernetes.io/name: takeback
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .service }}
{{- end }}

{{- define "takeback.labels" -}}
{{ include "takeback.selector" . }}
app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{/* Takes `own`, a service's values, too. */}}
{{- define "takeback.podLabels" -}}
{{ merge (include "takeback.labels" . | fromYaml) (.own.podLabels | default dict) | toYaml }}
{{- end }}

{{- define "takeback.metadata" -}}
name: {{ include "takeback.name" . }}
namespace: {{ .root.Release.Namespace | quote }}
labels: {{- include "takeback.labels" . | nindent 2 }}
{{- end }}

{{/* What every pod has. Service links would set variables that look like settings. */}}
{{- define "takeback.podBasics" -}}
{{- $own := include "takeback.values" . | fromYaml -}}
serviceAccountName: {{ include "takeback.account" . }}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ (include "takeback.image" . | fromYaml).pullSecrets | toJson }}
nodeSelector: {{ toJson $own.nodeSelector }}
tolerations: {{ toJson $own.tolerations }}
{{- range $name := list "priorityClassName" "runtimeClassName" }}
{{- with get $own $name }}
{{ $name }}: {{ quote . }}
{{- end }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  # Otherwise each start would change the modes of the files in workspaces.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* A service's `image` over the common one, with `name` for the whole reference. */}}
{{- define "takeback.image" -}}
{{- $image := deepCopy .root.Values.image -}}
{{- $own := (include "takeback.values" . | fromYaml).image | default dict -}}
{{- if kindIs "string" $own -}}
  {{- $_ := set $image "name" $own -}}
{{- else -}}
  {{- if or $own.repository $own.tag }}{{ $_ := unset $image "digest" }}{{ end -}}
  {{- $image = mergeOverwrite $image $own -}}
  {{- $name := printf "%s:%s" $image.repository ($image.tag | default .root.Chart.AppVersion) -}}
  {{- $_ := set $image "name" (list $name $image.digest | compact | join "@") -}}
{{- end -}}
{{ toYaml $image }}
{{- end }}

{{/* It ends inside securityContext, so that the sandbox can add to that. */}}
{{- define "takeback.containerBasics" -}}
{{- $image := include "takeback.image" . | fromYaml -}}
image: {{ quote $image.name }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- with (include "takeback.values" . | fromYaml).envFromSecrets }}
envFrom:
  {{- range . }}
  - secretRef: {name: {{ quote . }}}
  {{- end }}
{{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
