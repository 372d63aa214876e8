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
{{- if $own.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "takeback.metadata" $it | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "takeback.name" $it }}}
  minReplicas: {{ $own.replicas }}
  maxReplicas: {{ max $own.replicas $own.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $own.autoscaling.targetCPUUtilization }}}
{{- end }}
{{- end }}
