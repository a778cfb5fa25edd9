# For `promtool test rules`: no alert fires on a busy, healthy fleet, and each fires once on a broken one.
rule_files: [../../deploy/observability/alerts.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'baton_leader{instance="a"}', values: '1x300'}
      - {series: 'baton_leader{instance="standby"}', values: '0x300'}
      - {series: 'up{job="baton-worker"}', values: '1x300'}
      - {series: 'baton_ready{check="bus"}', values: '1x300'}
      - {series: 'baton_ready{check="accepting"}', values: '0x300'}
      - {series: 'baton_pool_backlog{pool="gpu"}', values: '0x300'}
      - {series: 'baton_pool_slots{pool="gpu"}', values: '0x300'}
      - {series: 'baton_pool_backlog{pool="default"}', values: '8x300'}
      - {series: 'baton_pool_slots{pool="default"}', values: '4x300'}
      - {series: 'baton_leases_lost_total', values: '3x300'}
      - {series: 'baton_commits_lost_total', values: '1x300'}
      - {series: 'baton_commits_refused_total', values: '1x300'}
      - {series: 'baton_anchors_failing', values: '0x300'}
      - {series: 'baton_triggers_failing', values: '0x297 1x3'}
      - {series: 'baton_attempts_total{result="exit"}', values: '0+1x300'}
      - {series: 'baton_attempts_total{result="worker_fault"}', values: '1x300'}
      - {series: 'baton_attempts_total{result="secret_leaked"}', values: '0x300'}
      - {series: 'baton_attempts_total{result="model_auth"}', values: '0x300'}
      - {series: 'baton_nodes_waiting{reason="unknown"}', values: '0x300'}
      - {series: 'baton_nodes_waiting{reason="approval"}', values: '0x200 1x100'}
      - {series: 'baton_gates_total{gate="closed"}', values: '0+2x300'}
      - {series: 'baton_gates_total{gate="verify_failed"}', values: '0+1x300'}
      - {series: 'baton_model_cost_usd_total', values: '0+1x300'}
      - {series: 'baton_model_requests_total{priced="false"}', values: '0x300'}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 5h, exp_samples: []}

  - interval: 1m
    input_series:
      - {series: 'baton_leader{instance="a"}', values: '0x300'}
      - {series: 'baton_leader{instance="standby"}', values: '0x300'}
      - {series: 'up{job="baton-worker"}', values: '0x300'}
      - {series: 'baton_ready{check="bus"}', values: '0x300'}
      - {series: 'baton_ready{check="accepting"}', values: '0x300'}
      - {series: 'baton_pool_backlog{pool="gpu"}', values: '1x300'}
      - {series: 'baton_pool_slots{pool="gpu"}', values: '0x300'}
      - {series: 'baton_pool_backlog{pool="default"}', values: '9x300'}
      - {series: 'baton_pool_slots{pool="default"}', values: '4x300'}
      - {series: 'baton_leases_lost_total', values: '0+1x300'}
      - {series: 'baton_commits_lost_total', values: '0+1x300'}
      - {series: 'baton_commits_refused_total', values: '0+1x300'}
      - {series: 'baton_anchors_failing', values: '1x300'}
      - {series: 'baton_triggers_failing', values: '1x300'}
      - {series: 'baton_attempts_total{result="exit"}', values: '0x300'}
      - {series: 'baton_attempts_total{result="worker_fault"}', values: '0+1x300'}
      - {series: 'baton_attempts_total{result="secret_leaked"}', values: '0+1x300'}
      - {series: 'baton_attempts_total{result="model_auth"}', values: '0+1x300'}
      - {series: 'baton_nodes_waiting{reason="unknown"}', values: '1x300'}
      - {series: 'baton_nodes_waiting{reason="approval"}', values: '1x300'}
      - {series: 'baton_gates_total{gate="closed"}', values: '0+1x300'}
      - {series: 'baton_gates_total{gate="verify_failed"}', values: '0+2x300'}
      - {series: 'baton_model_cost_usd_total', values: '0+2x300'}
      - {series: 'baton_model_requests_total{priced="false"}', values: '0+1x300'}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5h
        exp_samples:
          - {labels: '{alertname="BatonNoLeader"}', value: 1}
          - {labels: '{alertname="BatonProcessDown"}', value: 1}
          - {labels: '{alertname="BatonNotReady"}', value: 1}
          - {labels: '{alertname="BatonPoolHasNoWorker"}', value: 1}
          - {labels: '{alertname="BatonBacklogHigh"}', value: 1}
          - {labels: '{alertname="BatonLeasesLost"}', value: 1}
          - {labels: '{alertname="BatonCommitsLost"}', value: 1}
          - {labels: '{alertname="BatonCommitsRefused"}', value: 1}
          - {labels: '{alertname="BatonWorkersFailing"}', value: 1}
          - {labels: '{alertname="BatonIntegrity"}', value: 1}
          - {labels: '{alertname="BatonModelKeyRefused"}', value: 1}
          - {labels: '{alertname="BatonWriteUnknown"}', value: 1}
          - {labels: '{alertname="BatonApprovalWaiting"}', value: 1}
          - {labels: '{alertname="BatonGatesFailing"}', value: 1}
          - {labels: '{alertname="BatonSpendHigh"}', value: 1}
          - {labels: '{alertname="BatonUnpricedModel"}', value: 1}
          - {labels: '{alertname="BatonAnchorsFailing"}', value: 1}
          - {labels: '{alertname="BatonTriggerFailing"}', value: 1}
