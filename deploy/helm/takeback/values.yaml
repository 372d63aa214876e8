# As they are, these values request 6.5 CPUs and 10 GiB. An upgrade needs room for 1.25 CPUs and 1 GiB more.
# values-small.yaml fits 2 cores.

image:
  # Build it from deploy/Dockerfile, and push it where your nodes can pull it.
  repository: takeback
  # The default is the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Each is the name of a Secret that you make. If `data` is given instead, the chart makes it under that name.
secrets:
  # Keys `plan`, `checkpoint`, `invariant` and `sandbox`: a postgresql:// URL each.
  databases: {name: takeback-databases, data: {}}
  # Keys `tls.crt`, `tls.key` and `ca.crt`. The certificate names `tls.serverName`.
  tls: {name: takeback-tls, data: {}}
  # Keys `keys.pub` (public keys), `service-token` and `revoked` (token ids, perhaps none).
  # With `tokens.kubernetes`, `service-token` is not needed, and with no name there are no tokens of Takeback's own.
  tokens: {name: takeback-tokens, data: {}}
  # Keys `access-key-id` and `secret-access-key`. With no name, the checkpoint pods' own identity is used.
  s3: {name: takeback-s3, data: {}}
  # Optional. Key `config` is the sandbox's git configuration; further keys are files beside it.
  git: {name: "", data: {}}

tokens:
  # OpenID Connect issuers, each as in docs/reference/issuers.md. A change needs no restart.
  issuers: []
  kubernetes:
    # Whether this cluster's service-account tokens are accepted.
    enabled: false
    # Whether the services then call each other with such tokens, which the kubelet renews.
    forServices: true
    audience: takeback
    # The roles of other service accounts.
    rules: []
    keysUrl: https://kubernetes.default.svc/openid/v1/jwks
    # The default is the `iss` of the pods' own tokens.
    issuer: ""
  # With either, every service may also connect here, for the keys. Add `to`: steps with the network get this reach.
  egress: [{ports: [{port: 443}, {port: 6443}]}]

# What each Takeback namespace, or team, has. See docs/reference/tenants.md.
# A secret whose name ends in _LOGIN is Takeback's login to git, a registry or a database. Steps can read any other.
namespaces: {}
#   "*":                            # For each, unless it says otherwise. It takes only a quota.
#     quota: {openPlans: 20, runningSteps: 4, storedBytes: 50GiB}
#   payments:
#     quota: {runningSteps: 16, storedBytes: unlimited}
#     hosts: [git.example.com]      # With `roots`, in place of sandbox.allowedHosts and allowedRoots.
#     secrets:                      # Each is a key of a Secret. A new value needs no restart.
#       DEPLOY_KEY: {name: payments, key: deploy-key}
#       shop/GIT_LOGIN: {name: payments, key: shop-login}      # For the resource payments/shop alone.

# With 0, nothing is pruned on a schedule, and each service's default holds. See docs/how-to/prune-on-a-schedule.md.
pruning:
  intervalHours: 0
  # How long after a plan's end its checkpoints are kept. The default is 90.
  keepCheckpointsDays: 0
  # How long its history is kept. The default is for ever.
  keepPlansDays: 0

tls:
  # The one name that the services expect in each other's certificates.
  serverName: takeback
  # Whether every caller must show a certificate that `ca.crt` signed.
  mutual: false

content:
  url: s3://takeback/packs
  # For a store other than Amazon's.
  endpoint: ""
  region: us-east-1

# Use "[::]" on IPv6. $(POD_IP) also works.
listenAddress: 0.0.0.0
port: 7000
healthPort: 7001
clusterDomain: cluster.local

# Variables for all four services, such as OTEL_EXPORTER_OTLP_ENDPOINT. A service's own `env` comes on top.
env: {}

shutdown:
  # How long a stopping pod still takes calls, so that callers can notice.
  delaySeconds: 5
  # How long running steps then get. Those that need longer are run again elsewhere.
  graceSeconds: 60

# A further Service for each of the four, for callers outside the cluster.
expose:
  enabled: false
  # The plan service passes on calls for the others, so its address is enough.
  onlyPlan: false
  type: LoadBalancer
  annotations: {}

networkPolicy:
  enabled: true
  # Who may call the services, besides each other.
  clients:
    - podSelector:
        matchLabels: {takeback.dev/client: "true"}
  # Where every service may connect: DNS, PostgreSQL and an OTLP collector. Add `to` to narrow each.
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53}]
    - ports: [{port: 5432}]
    - ports: [{port: 4317}, {port: 4318}]

# What each service has, unless its own section says otherwise.
defaults:
  replicas: 2
  autoscaling: {enabled: true, maxReplicas: 10, targetCPUUtilization: 70}
  maxUnavailable: 1
  # A replica is one Python process, so add replicas rather than cores.
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 1Gi}
  env: {}
  # Secrets whose keys become variables: a model's key for plan, TAKEBACK_SECRET_* for sandbox.
  envFromSecrets: []
  egress: []
  # Any keys of the common `image`, or a whole reference. The sandbox's holds the tools that steps see.
  image: {}
  # An account of your own, in place of the chart's.
  serviceAccountName: ""
  serviceAccountAnnotations: {}
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  runtimeClassName: ""
  affinity: {}
  # In place of the spread over nodes. Each gets the service's own labelSelector.
  topologySpreadConstraints: []
  nodeSelector: {}
  tolerations: []
  volumes: []
  volumeMounts: []

plan:
  # Model providers.
  egress: [{ports: [{port: 443}]}]

checkpoint:
  resources:
    requests: {memory: 512Mi}
    limits: {memory: 2Gi}
  # The content store.
  egress: [{ports: [{port: 443}]}]

invariant:
  resources:
    requests: {cpu: 250m}

sandbox:
  resources:
    requests: {cpu: "2", memory: 4Gi}
    limits: {memory: 16Gi}
  maxWorkspaces: 64
  # With both empty, no resource can be registered.
  allowedHosts: []
  allowedRoots: []
  # Where resources' images may come from, such as registry.example/acme. Empty allows none.
  allowedRegistries: []
  # Those of them that have no TLS, or a certificate that cannot be verified.
  insecureRegistries: []
  storage:
    # A block volume with ext4, XFS or Btrfs. NFS works with neither user namespaces nor inotify.
    className: ""
    size: 100Gi
  # bubblewrap makes user namespaces and mounts, which the runtime's default profiles forbid.
  # To narrow these, install profiles on the nodes and use {type: Localhost, localhostProfile: …}.
  seccompProfile: {type: Unconfined}
  appArmorProfile: {type: Unconfined}
  # Git hosts and registries. A step with the network has the same reach, so link-local addresses are left out.
  egress:
    - to: [{ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}}]
      ports: [{port: 22}, {port: 443}]

# Each Job has its service's image, account, variables, labels, placement, and volumes other than claims.
migrations:
  podAnnotations: {}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 512Mi}

# The files in monitoring/. They need the services' metrics in Prometheus: see docs/reference/observability.md.
monitoring:
  # A PrometheusRule, for the Prometheus operator.
  alerts: {enabled: false, labels: {}}
  # A ConfigMap, for Grafana's sidecar.
  dashboard: {enabled: false, labels: {grafana_dashboard: "1"}}
