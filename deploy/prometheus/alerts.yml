# The two latency limits are autoscaling's default targets. Set them to your own.
groups:
  - name: troupe
    rules:
      - alert: TroupeControllerDown
        expr: up{job="troupe"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gives no metrics. Requests may still be served, but no other alert can fire."

      - alert: TroupeNotServing
        expr: troupe_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No router can serve {{ $labels.model_name }}. `troupe status` says what is missing."

      - alert: TroupeRequestsFailing
        expr: |
          sum by (instance) (rate(troupe_request_failure_total[5m]))
            / sum by (instance) (rate(troupe_http_responses_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail or are refused for overload."

      - alert: TroupeActorDown
        expr: troupe_actor_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.actor }} on {{ $labels.node }} is down, or still starting."

      - alert: TroupeActorRestarting
        expr: increase(troupe_actor_restarts_total[15m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.actor }} keeps restarting. See `troupe logs {{ $labels.actor }}`."

      - alert: TroupeNodeRestarting
        expr: changes(troupe_node_start_time_seconds[15m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "The agent of {{ $labels.node }} keeps restarting, and its processes with it."

      - alert: TroupeQueueing
        expr: sum by (instance) (min_over_time(troupe_num_requests_waiting[1m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Requests have queued for ten minutes. Add decode workers."

      - alert: TroupeSlowFirstToken
        expr: histogram_quantile(0.5, sum by (instance, le) (rate(troupe_time_to_first_token_seconds_bucket[5m]))) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The median time to a first token is {{ $value | humanizeDuration }}."

      - alert: TroupeSlowTokens
        expr: |
          histogram_quantile(0.5, sum by (instance, le) (rate(troupe_request_time_per_output_token_seconds_bucket[5m])))
            > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The median time for each token is {{ $value | humanizeDuration }}."

      - alert: TroupeTransfersFailing
        expr: sum by (instance) (rate(troupe_kv_transfer_failures_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "KV transfers keep failing, so prompts are computed twice. Run `troupe doctor --fabric`."

      - alert: TroupeStoreDiskErrors
        expr: increase(troupe_store_errors_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.actor }} on {{ $labels.node }} has disk errors ({{ $labels.kind }}), which cost cache hits."
