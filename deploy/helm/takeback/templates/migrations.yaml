{{- range list "plan" "checkpoint" "invariant" "sandbox" }}
{{- $it := dict "root" $ "service" . }}
{{- $job := dict "root" $ "service" (print "migrate-" .) }}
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
      labels: {{- include "takeback.labels" $job | nindent 8 }}
    spec:
      {{- include "takeback.podBasics" $it | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: migrate
          {{- include "takeback.containerBasics" $it | nindent 10 }}
          args: [takeback, migrate, {{ . }}]
          env: {{- include "takeback.databaseUrl" $it | nindent 12 }}
          resources: {{ toJson $.Values.migrations.resources }}
{{- end }}
