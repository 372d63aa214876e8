{{- range list "plan" "checkpoint" "invariant" "sandbox" }}
{{- $it := dict "root" $ "service" . }}
---
# Headless, so that callers see every replica and balance their calls, not just their connections.
apiVersion: v1
kind: Service
metadata: {{- include "takeback.metadata" $it | nindent 2 }}
spec:
  clusterIP: None
  {{- if eq . "sandbox" }}
  # A draining replica still answers for its workspaces. Callers pass over it by its health.
  publishNotReadyAddresses: true
  {{- end }}
  selector: {{- include "takeback.selector" $it | nindent 4 }}
  ports: [{name: grpc, port: {{ $.Values.port }}, targetPort: grpc}]
{{- if and $.Values.expose.enabled (or (eq . "plan") (not $.Values.expose.onlyPlan)) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "takeback.metadata" (dict "root" $ "service" (print . "-outside")) | nindent 2 }}
  annotations: {{ toJson $.Values.expose.annotations }}
spec:
  type: {{ $.Values.expose.type }}
  selector: {{- include "takeback.selector" $it | nindent 4 }}
  ports: [{name: grpc, port: {{ $.Values.port }}, targetPort: grpc}]
{{- end }}
{{- end }}
