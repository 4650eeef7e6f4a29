# The rules that wait for days, which would take long to test minute by minute.
rule_files: [alerts.yml]
evaluation_interval: 1h
tests:
  - name: A backup counts although its master has restarted, but not for ever
    interval: 5m
    input_series:
      - {series: 'brine_last_backup_timestamp_seconds{job="brine", cluster="us", instance="m1"}', values: '0x23 7200x5 0x340'}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 27h, exp_samples: []}
      - expr: *firing
        eval_time: 30h
        exp_samples:
          - {labels: '{alertname="BrineNoBackup"}', value: 1}

  - name: An upgrade is left unfinished
    interval: 5m
    input_series:
      - {series: 'brine_highest_level{job="brine", cluster="us", instance="m1"}', values: '2x4100'}
      - {series: 'brine_cluster_level{job="brine", cluster="us", instance="m1"}', values: '1x4100'}
    promql_expr_test:
      - {expr: *firing, eval_time: 13d, exp_samples: []}
      - expr: *firing
        eval_time: 14d1h
        exp_samples:
          - {labels: '{alertname="BrineUpgradeUnfinished"}', value: 1}
