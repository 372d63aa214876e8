{{- range list "plan" "checkpoint" "invariant" "sandbox" }}
{{- $it := dict "root" $ "service" . }}
{{- $own := include "takeback.values" $it | fromYaml }}
{{- $job := dict "root" $ "service" (print "migrate-" .) "own" $own }}
{{- $tls := dict "secretName" $.Values.secrets.tls.name "defaultMode" 288 "optional" true }}
{{- $volumes := dict "tmp" (dict "name" "tmp" "emptyDir" dict) "tls" (dict "name" "tls" "secret" $tls) }}
{{- /* A claim may be attached to another node, where the Job would wait for it for ever. */}}
{{- range $own.volumes }}{{ if not .persistentVolumeClaim }}{{ $_ := set $volumes .name . }}{{ end }}{{ end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "takeback.metadata" $job | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 4
  template:
    metadata:
      labels: {{- include "takeback.podLabels" $job | nindent 8 }}
      annotations: {{ $.Values.migrations.podAnnotations | default dict | toJson }}
    spec:
      {{- include "takeback.podBasics" $it | nindent 6 }}
      {{- with ($own.affinity | default dict).nodeAffinity }}
      affinity: {nodeAffinity: {{ toJson . }}}
      {{- end }}
      restartPolicy: Never
      containers:
        - name: migrate
          {{- include "takeback.containerBasics" $it | nindent 10 }}
          args: [takeback, migrate, {{ . }}]
          env: {{- include "takeback.variables" (dict "root" $ "service" . "env" dict) | nindent 12 }}
          resources: {{ toJson $.Values.migrations.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: tls, mountPath: /var/run/secrets/takeback/tls, readOnly: true}
            {{- range $own.volumeMounts }}
            {{- if hasKey $volumes .name }}
            - {{ toJson . }}
            {{- end }}
            {{- end }}
      volumes:
        {{- range $volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
