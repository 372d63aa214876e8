# For a cluster of 2 cores and 4 GiB: helm install takeback deploy/helm/takeback --values values-small.yaml
# It requests 0.75 CPUs and 1.5 GiB, and has one replica of each service. Plans wait while the sandbox's pod restarts.
defaults:
  replicas: 1
  autoscaling: {enabled: false}
  resources:
    requests: {cpu: 100m, memory: 256Mi}

checkpoint:
  resources:
    requests: {memory: 256Mi}
    limits: {memory: 1Gi}

invariant:
  resources:
    requests: {cpu: 50m}

sandbox:
  resources:
    requests: {cpu: 500m, memory: 768Mi}
    limits: {memory: 2Gi}
  maxWorkspaces: 16

# With no CPU requested, a migration is scheduled on a node that is full, so an upgrade can make room.
migrations:
  resources:
    requests: {cpu: "0", memory: 128Mi}
