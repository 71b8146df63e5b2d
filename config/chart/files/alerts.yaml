groups:
- name: propylon
  rules:
  - alert: PropylonRouteFailing
    expr: >-
      sum by (gateway, route) (rate(propylon_http_requests_total{status="5xx"}[5m]))
      / sum by (gateway, route) (rate(propylon_http_requests_total[5m])) > 0.05
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.route }} at {{ $labels.gateway }} answers {{ $value | humanizePercentage }} of its requests with a 5xx. See its Events."
  - alert: PropylonBackendDown
    expr: >-
      sum by (gateway, backend) (propylon_backend_endpoints)
      unless sum by (gateway, backend) (propylon_backend_endpoints{state="healthy"}) > 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "No proxy of {{ $labels.gateway }} has a healthy endpoint of {{ $labels.backend }}."
  - alert: PropylonCertificateExpiring
    expr: (min by (gateway, served_by) (propylon_certificate_expiry_timestamp_seconds) - time()) / 86400 < 14
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: "The certificate of {{ $labels.served_by }} at {{ $labels.gateway }} expires in {{ $value | humanize }} days."
  - alert: PropylonProxyCutOff
    expr: time() - propylon_controller_heard_timestamp_seconds > 60
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.pod }} of {{ $labels.gateway }} hears from no controller, so it learns of no new endpoint."
  - alert: PropylonNoLeader
    expr: sum(propylon_leader) < 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: No controller leads, so no status is written and no proxy is provisioned.
  - alert: PropylonSlowPropagation
    expr: histogram_quantile(0.99, sum by (le) (rate(propylon_config_propagation_seconds_bucket[10m]))) > 2
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "Some changes take {{ $value | humanizeDuration }} to reach the proxies."
  - alert: PropylonStatusChurn
    expr: sum(rate(propylon_api_writes_total{what="status"}[10m])) > 10
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: The controller keeps writing statuses. Another may be undoing them.
  - alert: PropylonTelemetryLost
    expr: >-
      sum by (gateway) (rate(propylon_access_log_dropped_total[5m]))
      + sum by (gateway) (rate(propylon_spans_total{outcome="dropped"}[5m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.gateway }} is dropping access log lines or spans, as their reader is too slow or away."
