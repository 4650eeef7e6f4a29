# promtool test rules monitoring/alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: A whole cluster, through one failover, raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="brine", cluster="us", instance="m1"}', values: '1x90'}
      - {series: 'up{job="brine", cluster="us", instance="m2"}', values: '1x20 0 1x68'}
      - {series: 'brine_has_quorum{job="brine", cluster="us", instance="m1"}', values: '1x20 0 1x68'}
      - {series: 'brine_has_quorum{job="brine", cluster="us", instance="m2"}', values: '1x90'}
      - {series: 'brine_masters{job="brine", cluster="us", instance="m1"}', values: '2x90'}
      - {series: 'brine_masters_reachable{job="brine", cluster="us", instance="m1"}', values: '2x20 1 2x68'}
      - {series: 'brine_raft_term{job="brine", cluster="us", instance="m1"}', values: '4x20 5x69'}
      - {series: 'brine_quorum_latency_seconds{job="brine", cluster="us", instance="m1"}', values: '0.002x20 2 0.002x68'}
      - {series: 'brine_minions_connected{job="brine", cluster="us", instance="m1"}', values: '50x90'}
      - {series: 'brine_minions_connected{job="brine", cluster="us", instance="m2"}', values: '45x90'}
      - {series: 'brine_keys{job="brine", cluster="us", instance="m1", state="accepted"}', values: '110x90'}
      - {series: 'brine_keys{job="brine", cluster="us", instance="m1", state="unaccepted"}', values: '500x90'}
      - {series: 'brine_branches{job="brine", cluster="us", instance="m1"}', values: '10x90'}
      - {series: 'brine_branch_links{job="brine", cluster="us", instance="m1", branch="eu"}', values: '0x90'}
      - {series: 'brine_branch_links{job="brine", cluster="us", instance="m2", branch="eu"}', values: '1x90'}
      - {series: 'brine_uplinks{job="brine", cluster="us", instance="m1"}', values: '0x90'}
      - {series: 'brine_uplinks{job="brine", cluster="us", instance="m2"}', values: '1x90'}
      - {series: 'brine_bus_restarts_total{job="brine", cluster="us", instance="m1"}', values: '1x90'}
      - {series: 'brine_minion_conflicts{job="brine", cluster="us", instance="m1"}', values: '0x90'}
      - {series: 'brine_returns_total{job="brine", cluster="us", instance="m1"}', values: '0+1000x90'}
      - {series: 'brine_failed_returns_total{job="brine", cluster="us", instance="m1"}', values: '0+10x90'}
      - {series: 'brine_last_backup_timestamp_seconds{job="brine", cluster="us", instance="m1"}', values: '1x90'}
      - {series: 'brine_ca_end_timestamp_seconds{job="brine", cluster="us", instance="m1"}', values: '99999999x90'}
      - {series: 'brine_ca_certificates_ending{job="brine", cluster="us", instance="m1"}', values: '0x90'}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 22m, exp_samples: []}
      - expr: *firing
        eval_time: 80m
        exp_samples: []

  - name: One master is down
    interval: 1m
    input_series:
      - {series: 'up{job="brine", cluster="us", instance="m1"}', values: '1x10'}
      - {series: 'up{job="brine", cluster="us", instance="m2"}', values: '1 0x9'}
      - {series: 'brine_masters{job="brine", cluster="us", instance="m1"}', values: '3x10'}
      - {series: 'brine_masters_reachable{job="brine", cluster="us", instance="m1"}', values: '3 2x9'}
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: []}
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="BrineMasterDown"}', value: 1}
          - {labels: '{alertname="BrineMasterMissing"}', value: 1}

  - name: All are down
    interval: 1m
    input_series:
      - {series: 'up{job="brine", cluster="us", instance="m1"}', values: '0x5'}
    promql_expr_test:
      - {expr: *firing, eval_time: 0m, exp_samples: []}
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="BrineClusterDown"}', value: 1}

  - name: No master has a quorum
    interval: 1m
    input_series:
      - {series: 'brine_has_quorum{job="brine", cluster="us", instance="m1"}', values: '0x5'}
      - {series: 'brine_has_quorum{job="brine", cluster="us", instance="m2"}', values: '0x5'}
    promql_expr_test:
      - {expr: *firing, eval_time: 0m, exp_samples: []}
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="BrineNoQuorum"}', value: 1}

  - name: One master has none
    interval: 1m
    input_series:
      - {series: 'brine_has_quorum{job="brine", cluster="us", instance="m1"}', values: '1x5'}
      - {series: 'brine_has_quorum{job="brine", cluster="us", instance="m2"}', values: '0x5'}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="BrineMasterCutOff"}', value: 1}

  - name: Elections and a slow quorum
    interval: 1m
    input_series:
      - {series: 'brine_raft_term{job="brine", cluster="us", instance="m1"}', values: '1x60 2 3 4 5x10'}
      - {series: 'brine_quorum_latency_seconds{job="brine", cluster="us", instance="m1"}', values: '0x55 2x20'}
    promql_expr_test:
      - {expr: *firing, eval_time: 63m, exp_samples: []}
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="BrineFrequentElections"}', value: 1}
          - {labels: '{alertname="BrineSlowQuorum"}', value: 1}

  - name: Minions are missing
    interval: 1m
    input_series:
      - {series: 'brine_minions_connected{job="brine", cluster="us", instance="m1"}', values: '80x15'}
      - {series: 'brine_keys{job="brine", cluster="us", instance="m1", state="accepted"}', values: '101x15'}
      - {series: 'brine_branches{job="brine", cluster="us", instance="m1"}', values: '1x15'}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="BrineMinionsMissing"}', value: 1}

  - name: Links are lost
    interval: 1m
    input_series:
      - {series: 'brine_branch_links{job="brine", cluster="us", instance="m1", branch="eu"}', values: '0x5'}
      - {series: 'brine_branch_links{job="brine", cluster="us", instance="m1", branch="ap"}', values: '1x5'}
      - {series: 'brine_uplinks{job="brine", cluster="us", instance="m1"}', values: '0x5'}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="BrineBranchCutOff"}', value: 1}
          - {labels: '{alertname="BrineNoUplink"}', value: 1}

  - name: A bus dies, a clone waits and jobs fail
    interval: 1m
    input_series:
      - {series: 'brine_bus_restarts_total{job="brine", cluster="us", instance="m1"}', values: '0x4 1x10'}
      - {series: 'brine_minion_conflicts{job="brine", cluster="us", instance="m1"}', values: '1x15'}
      - {series: 'brine_returns_total{job="brine", cluster="us", instance="m1"}', values: '0+100x15'}
      - {series: 'brine_failed_returns_total{job="brine", cluster="us", instance="m1"}', values: '0+30x15'}
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: []}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="BrineBusRestarted"}', value: 1}
          - {labels: '{alertname="BrineClones"}', value: 1}
          - {labels: '{alertname="BrineJobsFailing"}', value: 1}

  - name: The CA and certificates end soon
    interval: 1m
    input_series:
      - {series: 'brine_ca_end_timestamp_seconds{job="brine", cluster="us", instance="m1"}', values: '864000x70'}
      - {series: 'brine_ca_certificates_ending{job="brine", cluster="us", instance="m1"}', values: '2x70'}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: []}
      - expr: *firing
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="BrineCaEnding"}', value: 1}
          - {labels: '{alertname="BrineCertificatesEnding"}', value: 1}
