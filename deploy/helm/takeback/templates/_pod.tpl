{{- define "takeback.pod" -}}
{{- $values := .root.Values -}}
{{- $own := include "takeback.values" . | fromYaml -}}
{{- $sandbox := eq .service "sandbox" -}}
metadata:
  labels: {{- include "takeback.labels" . | nindent 4 }}
  annotations: {{ toJson $own.podAnnotations }}
spec:
  {{- include "takeback.podBasics" . | nindent 2 }}
  {{- if $sandbox }}
  # The pod's own user namespace is what makes an unmasked /proc safe.
  hostUsers: false
  {{- end }}
  serviceAccountName: {{ include "takeback.name" . }}
  terminationGracePeriodSeconds: {{ add $values.shutdown.delaySeconds $values.shutdown.graceSeconds 20 }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "takeback.selector" . | nindent 10 }}
  containers:
    - name: {{ .service }}
      {{- include "takeback.containerBasics" . | nindent 6 }}
        {{- if $sandbox }}
        procMount: Unmasked
        seccompProfile: {{ toJson $own.seccompProfile }}
        appArmorProfile: {{ toJson $own.appArmorProfile }}
        {{- end }}
      args: [takeback, serve, {{ .service }}]
      env: {{- include "takeback.environment" . | nindent 8 }}
      {{- with $own.envFromSecrets }}
      envFrom:
        {{- range . }}
        - secretRef: {name: {{ quote . }}}
        {{- end }}
      {{- end }}
      ports:
        - {name: grpc, containerPort: {{ $values.port }}}
        - {name: health, containerPort: {{ $values.healthPort }}}
      startupProbe:
        grpc: {port: {{ $values.healthPort }}, service: liveness}
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 150
      livenessProbe:
        grpc: {port: {{ $values.healthPort }}, service: liveness}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        grpc: {port: {{ $values.healthPort }}}
        periodSeconds: 5
        timeoutSeconds: 3
      resources: {{ toJson $own.resources }}
      volumeMounts:
        - {name: data, mountPath: /var/lib/takeback}
        - {name: tmp, mountPath: /tmp}
        - {name: tls, mountPath: /var/run/secrets/takeback/tls, readOnly: true}
        - {name: tokens, mountPath: /var/run/secrets/takeback/tokens, readOnly: true}
        {{- if and $sandbox $values.secrets.git.name }}
        - {name: git, mountPath: /var/run/secrets/takeback/git, readOnly: true}
        {{- end }}
        {{- range $own.volumeMounts }}
        - {{ toJson . }}
        {{- end }}
  volumes:
    {{- if not $sandbox }}
    - {name: data, emptyDir: {}}
    {{- end }}
    - {name: tmp, emptyDir: {}}
    - name: tls
      secret: {secretName: {{ quote $values.secrets.tls.name }}, defaultMode: 288}
    - name: tokens
      secret:
        secretName: {{ quote $values.secrets.tokens.name }}
        defaultMode: 288
        items:
          - {key: keys.pub, path: keys.pub}
          - {key: revoked, path: revoked}
          {{- /* The sandbox calls nobody, and runs users' commands, so it holds no token. */}}
          {{- if not $sandbox }}
          - {key: service-token, path: service-token}
          {{- end }}
    {{- if and $sandbox $values.secrets.git.name }}
    - name: git
      secret: {secretName: {{ quote $values.secrets.git.name }}, defaultMode: 288}
    {{- end }}
    {{- range $own.volumes }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
