# Prometheus alert rules. They expect the admin port to be scraped as the job `deadlined`.
#
# A counter with labels first appears at 1, where increase() sees no rise. So the rules for rare
# events also take a series that is new.
groups:
  - name: deadlined
    rules:
      - alert: DeadlinedDown
        expr: up{job="deadlined"} == 0 or absent(up{job="deadlined"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: deadlined cannot be scraped
          description: If it is down, no client that is pointed at it reaches its API.

      - alert: DeadlinedConfigRefused
        expr: deadlined_config_valid == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The config file is not the one in force
          description: A restart would fail. The log line `config refused` has the cause.

      - alert: DeadlinedStoreFailing
        expr: deadlined_store_healthy == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Operations cannot be saved
          description: A restart would lose deadlines. The log line `store failed` has the cause.

      - alert: DeadlinedUpstreamFailing
        expr: sum without (fault) (rate(deadlined_upstream_errors_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Requests to {{ $labels.upstream }} keep failing
          description: "`deadlined check --connect` tries each of its URLs."

      - alert: DeadlinedLimitReached
        expr: >-
          increase(deadlined_limit_refusals_total[15m]) > 0
          or (deadlined_limit_refusals_total > 0
            unless last_over_time(deadlined_limit_refusals_total[1h] offset 15m))
        labels: { severity: critical }
        annotations:
          summary: Work is refused at the limit on {{ $labels.limit }}
          description: Find the client that is the cause, or raise `limits` in the config.

      - alert: DeadlinedOperationCut
        expr: >-
          increase(deadlined_cuts_total[15m]) > 0
          or (deadlined_cuts_total > 0 unless last_over_time(deadlined_cuts_total[1h] offset 15m))
        labels: { severity: warning }
        annotations:
          summary: A wait for {{ $labels.action }} on {{ $labels.upstream }} was cut
          description: "`deadlined ops --all` shows what it left running."

      - alert: DeadlinedWaitOverdue
        expr: >-
          increase(deadlined_overdue_total[15m]) > 0
          or (deadlined_overdue_total > 0
            unless last_over_time(deadlined_overdue_total[1h] offset 15m))
        labels: { severity: info }
        annotations:
          summary: A wait for {{ $labels.action }} on {{ $labels.upstream }} is past its deadline
          description: It was not cut. The log line `wait overdue` says why.
