# Prometheus rules for the services' OTLP metrics, under their usual translated names.
groups:
  - name: takeback
    rules:
      - alert: TakebackServiceAbsent
        expr: |
          absent(target_info{job="takeback/takeback-plan"})
          or absent(target_info{job="takeback/takeback-checkpoint"})
          or absent(target_info{job="takeback/takeback-invariant"})
          or absent(target_info{job="takeback/takeback-sandbox"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.job }} sends metrics.
          description: Check its pods, and then the collector. A service sends none before its first call.

      - alert: TakebackCallsFailing
        expr: |
          sum by (job) (rate(takeback_rpc_duration_seconds_count{rpc_response_status_code=~"INTERNAL|UNKNOWN|UNAVAILABLE"}[5m]))
          / sum by (job) (rate(takeback_rpc_duration_seconds_count[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} fails {{ $value | humanizePercentage }} of its calls."
          description: Its log names the cause. Often it cannot reach its database, the bucket, a peer or an issuer.

      - alert: TakebackDataLoss
        # A series starts at its first call, which `increase` alone would miss.
        expr: |
          sum by (job) (
            increase(takeback_rpc_duration_seconds_count{rpc_response_status_code="DATA_LOSS"}[15m]) > 0
            or (
              takeback_rpc_duration_seconds_count{rpc_response_status_code="DATA_LOSS"}
              unless takeback_rpc_duration_seconds_count{rpc_response_status_code="DATA_LOSS"} offset 15m
            )
          )
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} found stored data missing or damaged."
          description: Run `takeback checkpoint verify`, and stop pruning until the cause is known.

      - alert: TakebackServiceTokenRefused
        expr: |
          sum by (job) (rate(takeback_rpc_duration_seconds_count{
            rpc_method=~"takeback.sandbox.v1.WorkspaceService/OpenWorkspace|takeback.checkpoint.v1.CheckpointService/CreateWorkspaceSnapshot",
            rpc_response_status_code="UNAUTHENTICATED"
          }[5m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} refuses the token of calls that only services make."
          description: The services' token has probably expired. Renew it, or use service accounts' tokens.

      - alert: TakebackResourcesExhausted
        expr: |
          sum by (job) (rate(takeback_rpc_duration_seconds_count{rpc_response_status_code="RESOURCE_EXHAUSTED"}[5m]))
          / sum by (job) (rate(takeback_rpc_duration_seconds_count[5m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} refuses {{ $value | humanizePercentage }} of its calls for want of room."
          description: A replica is at its limit of calls or workspaces, a disk is full, or a team is at its quota.

      - alert: TakebackPlansQueued
        expr: max(takeback_plan_queued) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} plans wait, and the queue has not been empty for 15 minutes."
          description: Add plan replicas if their workers are busy, and otherwise sandbox replicas.

      - alert: TakebackPlansTakenOver
        expr: sum(increase(takeback_plan_takeovers_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A plan replica died, froze or lost its database.
          description: Another has taken its plans, and their running steps ran again.

      - alert: TakebackCheckpointsSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(takeback_checkpoint_duration_seconds_bucket[10m]))) > 10
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: One checkpoint in twenty takes over {{ $value | humanizeDuration }}.
          description: Every decision waits for one. Check the bucket's latency and the sandbox's disks.

      - alert: TakebackPruneFailed
        expr: sum by (job) (increase(takeback_prunes_total{outcome="failed"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A scheduled prune of {{ $labels.job }} failed.
          description: Its log gives the cause. Until one succeeds, the store or the database only grows.
