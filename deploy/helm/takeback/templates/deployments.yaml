{{- range list "plan" "checkpoint" "invariant" }}
{{- $it := dict "root" $ "service" . }}
{{- $own := include "takeback.values" $it | fromYaml }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "takeback.metadata" $it | nindent 2 }}
spec:
  {{- if not $own.autoscaling.enabled }}
  replicas: {{ $own.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "takeback.selector" $it | nindent 6 }}
  template: {{- include "takeback.pod" $it | nindent 4 }}
{{- $name := include "takeback.name" $it }}
{{- $switchesOff := and $.Release.IsUpgrade (not $own.autoscaling.enabled)
  (lookup "autoscaling/v2" "HorizontalPodAutoscaler" $.Release.Namespace $name)
}}
{{- if or $own.autoscaling.enabled $switchesOff }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "takeback.metadata" $it | nindent 2 }}
  {{- if $switchesOff }}
  # Helm would delete it only after it has set `replicas`, which the autoscaler could undo in between. As a hook, it
  # is replaced and deleted first.
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-weight: "1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  {{- end }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}}
  minReplicas: {{ $own.replicas }}
  maxReplicas: {{ max $own.replicas $own.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $own.autoscaling.targetCPUUtilization }}}
{{- end }}
{{- end }}
