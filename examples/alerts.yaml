# Prometheus alert rules for the gateway. Set the thresholds to what your service promises.
groups:
  - name: gateway
    rules:
      - alert: GatewayBreakerOpen
        expr: max by (job, upstream) (1 - gateway_breaker_state{state="closed"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "The breaker of {{ $labels.upstream }} has not closed for 2 minutes."}
      - alert: GatewayRouteFailing
        expr: |
          sum by (job, route) (rate(gateway_requests_total{status="5xx"}[5m]))
            / sum by (job, route) (rate(gateway_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $value | humanizePercentage }} of the answers on {{ $labels.route }} are 5xx."}
      # A degraded answer is a 200, so no alert on errors will show it.
      - alert: GatewayRouteDegraded
        expr: |
          sum by (job, route) (rate(gateway_requests_total{outcome="degraded"}[5m]))
            / sum by (job, route) (rate(gateway_requests_total[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value | humanizePercentage }} of the answers on {{ $labels.route }} are degraded."}
      - alert: GatewayBulkheadFull
        expr: sum by (job, upstream) (rate(gateway_upstream_rejections_total{reason="bulkhead_full"}[5m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The bulkhead of {{ $labels.upstream }} is refusing calls."}
      - alert: GatewayOverloaded
        expr: gateway_event_loop_lag_seconds > 0.1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A worker on {{ $labels.instance }} is short of processor time."}
      # Shedding keeps the event loop's lag low, so the rule above may stay silent.
      - alert: GatewayShedding
        expr: sum by (job, priority) (rate(gateway_shed_requests_total[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The gateway is overloaded, and sheds {{ $value | humanize }} {{ $labels.priority }} requests a second."}
      - alert: GatewayRedisDown
        expr: min by (job) (gateway_redis_up) == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "Rate limits are per machine, because Redis does not answer."}
      # It fires until each one is resolved. A failed undo is in doubt too, so it needs no rule of its own.
      - alert: GatewayWritesInDoubt
        expr: max by (job) (gateway_unresolved_doubts) > 0
        labels: {severity: critical}
        annotations: {summary: "Requests in doubt: {{ $value }}. GET /doubts on the admin port lists them."}
      - alert: GatewayUndosWaiting
        expr: max by (job) (gateway_waiting_undos) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Requests whose undo or resend keeps failing: {{ $value }}. They are in doubt after retry_for."}
      - alert: GatewayStoreUnavailable
        expr: sum by (job, route) (rate(gateway_idempotency_requests_total{result="unavailable"}[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations: {summary: "Writes on {{ $labels.route }} are refused, because the store cannot be reached."}
      - alert: GatewayLeftSteered
        expr: max by (job, upstream) (gateway_breaker_forced == 1 or gateway_upstream_fault == 1)
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.upstream }} has had a forced breaker or a fault for 30 minutes."}
