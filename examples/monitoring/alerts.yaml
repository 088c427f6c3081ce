# Prometheus alert rules. They expect the scrape job to be called edge-limiter.
groups:
  - name: edge-limiter
    rules:
      - alert: EdgeLimiterDown
        expr: up{job="edge-limiter"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: EdgeLimiterStoreDown
        expr: edge_limiter_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis, so each limit's on_failure applies"

      - alert: EdgeLimiterInterfaceUnfiltered
        expr: edge_limiter_interface_filtered == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.interface }} on {{ $labels.instance }} is not filtered; `edge-limiter status` says why"

      - alert: EdgeLimiterBreakerOpen
        expr: edge_limiter_breaker_open == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The breaker of upstream {{ $labels.upstream }} is open on {{ $labels.instance }}"

      - alert: EdgeLimiterRefusingMany
        expr: >
          sum by (job, limit) (rate(edge_limiter_refusals_total[5m]))
          > on (job) group_left 0.1 * sum by (job) (rate(edge_limiter_requests_total[5m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.limit }} refuses over a tenth of all requests; `edge-limiter refusals` says whose"

      - alert: EdgeLimiterFlood
        expr: sum by (instance, class) (rate(edge_limiter_packets_total{outcome=~"dropped|answered"}[1m])) > 10000
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses {{ $value | humanize }} {{ $labels.class }} packets a second"

      - alert: EdgeLimiterSlow
        expr: histogram_quantile(0.9, sum by (instance, le) (rate(edge_limiter_added_delay_seconds_bucket[5m]))) > 0.025
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes over 25 ms to admit a tenth of its requests; look at Redis and at throttles"

      - alert: EdgeLimiterLosingLogLines
        expr: increase(edge_limiter_access_log_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The reader of the access log on {{ $labels.instance }} does not keep up"
