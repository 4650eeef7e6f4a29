# Prometheus alert rules for Brine's masters. Give the targets of each cluster a `cluster` label, and call the job `brine`.
groups:
  - name: brine
    rules:
      - alert: BrineMasterDown
        expr: up{job="brine"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The master {{ $labels.instance }} does not answer Prometheus.
          description: Look at its host, and at `systemctl status brine-master`.
      - alert: BrineClusterDown
        expr: max by (cluster) (up{job="brine"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No master of {{ $labels.cluster }} answers Prometheus.
          description: Look at the network to them, and at their hosts.
      - alert: BrineNoQuorum
        expr: max by (cluster) (brine_has_quorum) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.cluster }} has no quorum, so keys cannot change and no job starts.'
          description: '`brine-cluster status` shows which masters are missing. Bring a majority back.'
      - alert: BrineMasterCutOff
        expr: brine_has_quorum == 0 and on (cluster) max by (cluster) (brine_has_quorum) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The master {{ $labels.instance }} is cut off from the rest of its cluster.
          description: Look at the network between it and the other masters.
      - alert: BrineMasterMissing
        expr: max by (cluster) (brine_masters_reachable) < max by (cluster) (brine_masters)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.cluster }} lacks a master, so there is less room for the next failure.'
          description: Start it again, or remove it with `brine-cluster remove`.
      - alert: BrineFrequentElections
        expr: max by (cluster) (brine_raft_term - brine_raft_term offset 1h) > 3
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.cluster }} has had over three elections in an hour.'
          description: Look for a slow disk or a bad link between the masters.
      - alert: BrineSlowQuorum
        expr: max by (cluster) (brine_quorum_latency_seconds) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Every command at {{ $labels.cluster }} waits over a second for the quorum.
          description: Look at the leader's load, and at its links to the other masters.
      - alert: BrineMinionsMissing
        expr: >-
          sum by (cluster) (brine_minions_connected)
          < 0.9 * max by (cluster) (brine_keys{state="accepted"} - ignoring (state) brine_branches)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the minions of {{ $labels.cluster }} are not connected.
          description: '`brine-run manage.last_seen` says which, and since when.'
      - alert: BrineBranchCutOff
        expr: sum by (cluster, branch) (brine_branch_links) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The branch {{ $labels.branch }} of {{ $labels.cluster }} has no link, so its minions get no jobs from above.
          description: Look at the network between the sites, and at brine-syndic in the branch.
      - alert: BrineNoUplink
        expr: sum by (cluster) (brine_uplinks) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.cluster }} has no link to the tier above.'
          description: Look at `journalctl -u brine-syndic` on its masters.
      - alert: BrineBusRestarted
        expr: increase(brine_bus_restarts_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: nats-server has died on {{ $labels.instance }}.
          description: Its master has started it again. The master's log says why it ended.
      - alert: BrineClones
        expr: sum by (cluster) (brine_minion_conflicts) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Two hosts of {{ $labels.cluster }} have one id and one key.
          description: '`brine-cluster status` names them. Give one a key and an id of its own.'
      - alert: BrineJobsFailing
        expr: >-
          sum by (cluster) (increase(brine_failed_returns_total[15m])) > 10
          and sum by (cluster) (increase(brine_failed_returns_total[15m])) > 0.2 * sum by (cluster) (increase(brine_returns_total[15m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over a fifth of the returns at {{ $labels.cluster }} are failures.
          description: '`brine-run jobs.list_jobs` counts the failures of each job.'
      - alert: BrineUpgradeUnfinished
        expr: min by (cluster) (brine_highest_level) > max by (cluster) (brine_cluster_level)
        for: 14d
        labels: {severity: info}
        annotations:
          summary: Every master of {{ $labels.cluster }} has been upgraded for two weeks, and its level is not raised.
          description: Run `brine-cluster upgrade` once you no longer need to go back.
      - alert: BrineNoBackup
        expr: time() - max by (cluster) (max_over_time(brine_last_backup_timestamp_seconds[26h])) > 26 * 3600
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.cluster }} has had no backup for over a day.'
          description: Look at what runs `brine-cluster backup`.
      - alert: BrineCaEnding
        expr: min by (cluster) (brine_ca_end_timestamp_seconds) - time() < 90 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The certificate authority of {{ $labels.cluster }} ends within 90 days.
          description: Run `brine-ca extend`, or import a longer one.
      - alert: BrineCertificatesEnding
        expr: max by (cluster) (brine_ca_certificates_ending) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Certificates of {{ $labels.cluster }} end soon, or have just ended.
          description: '`brine-ca inventory` has the end of each.'
