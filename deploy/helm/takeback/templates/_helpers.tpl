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

{{- define "takeback.metadata" -}}
name: {{ include "takeback.name" . }}
namespace: {{ .root.Release.Namespace | quote }}
labels: {{- include "takeback.labels" . | nindent 2 }}
{{- end }}

{{/* What every pod has. Service links would set variables that look like settings. */}}
{{- define "takeback.podBasics" -}}
{{- $own := include "takeback.values" . | fromYaml -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .root.Values.image.pullSecrets }}
nodeSelector: {{ toJson $own.nodeSelector }}
tolerations: {{ toJson $own.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  # Otherwise each start would change the modes of the files in workspaces.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* It ends inside securityContext, so that the sandbox can add to that. */}}
{{- define "takeback.containerBasics" -}}
image: "{{ .root.Values.image.repository }}:{{ .root.Values.image.tag | default .root.Chart.AppVersion }}"
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "takeback.databaseUrl" -}}
- name: TAKEBACK_DATABASE_URL
  valueFrom:
    secretKeyRef: {name: {{ .root.Values.secrets.databases.name | quote }}, key: {{ .service }}}
{{- end }}
