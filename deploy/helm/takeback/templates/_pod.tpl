{{- define "takeback.pod" -}}
{{- $values := .root.Values -}}
{{- $own := include "takeback.values" . | fromYaml -}}
{{- $tokens := include "takeback.tokens" . | fromYaml -}}
{{- $sandbox := eq .service "sandbox" -}}
{{- $teamSecrets := and $sandbox (include "takeback.namespaces" . | fromJson).secrets -}}
metadata:
  labels: {{- include "takeback.podLabels" (dict "root" .root "service" .service "own" $own) | nindent 4 }}
  annotations: {{ toJson $own.podAnnotations }}
spec:
  {{- include "takeback.podBasics" . | nindent 2 }}
  {{- if $sandbox }}
  # The pod's own user namespace is what makes an unmasked /proc safe.
  hostUsers: false
  {{- end }}
  {{- with $own.affinity }}
  affinity: {{ toJson . }}
  {{- end }}
  terminationGracePeriodSeconds: {{ add $values.shutdown.delaySeconds $values.shutdown.graceSeconds 20 }}
  topologySpreadConstraints:
    {{- range $own.topologySpreadConstraints }}
    - {{ merge (deepCopy .) (dict "labelSelector" (dict "matchLabels" (include "takeback.selector" $ | fromYaml))) | toJson }}
    {{- else }}
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "takeback.selector" . | nindent 10 }}
    {{- end }}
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
        {{- if $values.secrets.tokens.name }}
        - {name: tokens, mountPath: /var/run/secrets/takeback/tokens, readOnly: true}
        {{- end }}
        {{- if $tokens.hasIssuers }}
        - {name: takeback-config, mountPath: /var/run/takeback, readOnly: true}
        {{- end }}
        {{- if $tokens.kubernetes.enabled }}
        - {name: takeback-account, mountPath: /var/run/secrets/takeback/kubernetes, readOnly: true}
        {{- end }}
        {{- if and $sandbox $values.secrets.git.name }}
        - {name: git, mountPath: /var/run/secrets/takeback/git, readOnly: true}
        {{- end }}
        {{- if $teamSecrets }}
        - {name: takeback-namespaces, mountPath: /var/run/secrets/takeback/namespaces, readOnly: true}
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
    {{- if $values.secrets.tokens.name }}
    - name: tokens
      secret:
        secretName: {{ quote $values.secrets.tokens.name }}
        defaultMode: 288
        items:
          - {key: keys.pub, path: keys.pub}
          - {key: revoked, path: revoked}
          {{- /* The sandbox calls nobody, and runs users' commands, so it holds no token. */}}
          {{- if not (or $sandbox $tokens.projected) }}
          - {key: service-token, path: service-token}
          {{- end }}
    {{- end }}
    {{- if $tokens.hasIssuers }}
    - name: takeback-config
      configMap: {name: {{ include "takeback.name" (dict "root" .root "service" "config") }}}
    {{- end }}
    {{- if $tokens.kubernetes.enabled }}
    - name: takeback-account
      projected:
        defaultMode: 288
        sources:
          # With these two it fetches the cluster's public keys, as any account may.
          - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
          - serviceAccountToken: {path: api-token, expirationSeconds: 3600}
          {{- if and $tokens.projected (not $sandbox) }}
          - serviceAccountToken: {path: token, audience: {{ quote $tokens.kubernetes.audience }}, expirationSeconds: 3600}
          {{- end }}
    {{- end }}
    {{- if and $sandbox $values.secrets.git.name }}
    - name: git
      secret: {secretName: {{ quote $values.secrets.git.name }}, defaultMode: 288}
    {{- end }}
    {{- with $teamSecrets }}
    - name: takeback-namespaces
      projected: {defaultMode: 288, sources: {{ toJson . }}}
    {{- end }}
    {{- range $own.volumes }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
