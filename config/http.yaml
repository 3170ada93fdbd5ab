# Any HTTP API. Requests that carry the same X-Operation-Id share one deadline.
log_format: json

budgets:
  default: 5m
  read: 30s
  rules:
    - match: { id: "nightly-*" }
      budget: 1h

upstreams:
  inventory:
    kind: http
    listen: 127.0.0.1:8080
    url: https://inventory.example.com/api
    tls: off
