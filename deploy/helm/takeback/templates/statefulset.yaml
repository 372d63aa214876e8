{{- $it := dict "root" $ "service" "sandbox" }}
{{- $own := include "takeback.values" $it | fromYaml }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "takeback.metadata" $it | nindent 2 }}
spec:
  serviceName: {{ include "takeback.name" $it }}
  replicas: {{ $own.replicas }}
  podManagementPolicy: Parallel
  # So that a replaced pod is in the cluster's DNS before the next one stops.
  minReadySeconds: 10
  selector:
    matchLabels: {{- include "takeback.selector" $it | nindent 6 }}
  template: {{- include "takeback.pod" $it | nindent 4 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $own.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $own.storage.size }}}
