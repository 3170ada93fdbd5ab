# For `promtool test rules`.
rule_files: [../../../deploy/alerts.yaml]

tests:
  - name: a healthy proxy with an old cut and a passing fault is quiet
    interval: 1m
    input_series:
      - { series: 'up{job="deadlined"}', values: 1x30 0 1x30 }
      - { series: deadlined_config_valid, values: 1x30 0 0 1x30 }
      - { series: deadlined_store_healthy, values: 1x30 0 0 1x30 }
      - { series: deadlined_cuts_total, values: 3x60 }
      - { series: deadlined_upstream_errors_total, values: 0x20 60x40 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[40m])', eval_time: 60m, exp_samples: [] }

  - name: a lasting failure fires after its delay
    interval: 1m
    input_series:
      - { series: 'up{job="deadlined"}', values: 1 0x20 }
      - { series: deadlined_config_valid, values: 1 0x20 }
      - { series: deadlined_store_healthy, values: 1 0x20 }
      - { series: 'deadlined_upstream_errors_total{upstream="pve",fault="connect"}', values: 0+60x20 }
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{ labels: '{alertname="DeadlinedDown"}', value: 1 }]
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="DeadlinedDown"}', value: 1 }
          - { labels: '{alertname="DeadlinedConfigRefused"}', value: 1 }
          - { labels: '{alertname="DeadlinedStoreFailing"}', value: 1 }
          - { labels: '{alertname="DeadlinedUpstreamFailing"}', value: 1 }

  - name: a proxy that was never scraped is down
    interval: 1m
    promql_expr_test:
      - { expr: *firing, eval_time: 3m, exp_samples: [{ labels: '{alertname="DeadlinedDown"}', value: 1 }] }

  - name: the first event of its kind fires, clears, and the second fires again
    interval: 1m
    input_series:
      - { series: 'up{job="deadlined"}', values: 1x80 }
      - { series: 'deadlined_cuts_total{upstream="pve",action="shutdown"}', values: &twice _x20 1x30 2x30 }
      - { series: 'deadlined_overdue_total{upstream="vc",action="shutdown"}', values: *twice }
      - { series: 'deadlined_limit_refusals_total{limit="operations"}', values: *twice }
    promql_expr_test:
      - expr: *firing
        eval_time: 21m
        exp_samples: &events
          - { labels: '{alertname="DeadlinedOperationCut"}', value: 1 }
          - { labels: '{alertname="DeadlinedWaitOverdue"}', value: 1 }
          - { labels: '{alertname="DeadlinedLimitReached"}', value: 1 }
      - { expr: *firing, eval_time: 45m, exp_samples: [] }
      - { expr: *firing, eval_time: 55m, exp_samples: *events }
    alert_rule_test:
      - alertname: DeadlinedOperationCut
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: warning, upstream: pve, action: shutdown }
            exp_annotations:
              summary: A wait for shutdown on pve was cut
              description: "`deadlined ops --all` shows what it left running."
