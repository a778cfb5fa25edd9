groups:
  - name: baton
    rules:
      - alert: BatonNoLeader
        expr: (max(baton_leader) or vector(0)) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No coordinator leads, so no node starts or ends. Look at /readyz on each coordinator."

      - alert: BatonProcessDown
        expr: up{job=~"baton-.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} does not answer."

      - alert: BatonNotReady
        expr: baton_ready{check!="accepting"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.check }} check fails at {{ $labels.instance }}. Its log says why."

      - alert: BatonPoolHasNoWorker
        expr: max by (pool) (baton_pool_backlog) > 0 and max by (pool) (baton_pool_slots) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nodes wait for the pool {{ $labels.pool }}, which no worker serves."

      - alert: BatonBacklogHigh
        expr: max by (pool) (baton_pool_backlog) > 2 * (max by (pool) (baton_pool_slots) > 0)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The backlog of the pool {{ $labels.pool }} is over twice its slots. Add workers."

      - alert: BatonLeasesLost
        expr: sum(increase(baton_leases_lost_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Attempts were lost with their workers. `baton why` names the worker."

      - alert: BatonCommitsLost
        expr: sum(increase(baton_commits_lost_total[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The database lost commits, as in a failover to a replica that lagged. The leader's log says what was restored."

      - alert: BatonCommitsRefused
        expr: sum(increase(baton_commits_refused_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The database refused a change to a run. The leader's log names the run and the cause."

      - alert: BatonWorkersFailing
        expr: sum by (result) (increase(baton_attempts_total{result=~"worker_fault|sandbox_unavailable"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Attempts end with {{ $labels.result }}. Run `baton doctor` on the workers."

      - alert: BatonIntegrity
        expr: sum by (result) (increase(baton_attempts_total{result=~"secret_leaked|corrupt_artifact"}[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: "An attempt ended with {{ $labels.result }}."

      - alert: BatonAnchorsFailing
        expr: max(baton_anchors_failing) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Runs that have ended are not being anchored. `baton status` says why."

      - alert: BatonTriggerFailing
        expr: max(baton_triggers_failing) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A trigger has failed three times in a row, or has stopped. `baton trigger list` says which, and why."

      - alert: BatonModelKeyRefused
        expr: sum(increase(baton_attempts_total{result="model_auth"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A worker has no model key, or the provider refuses it."

      - alert: BatonWriteUnknown
        expr: max(baton_nodes_waiting{reason="unknown"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "A write was begun and its result is not known. It waits for `baton resolve`."

      - alert: BatonApprovalWaiting
        expr: max(baton_nodes_waiting{reason="approval"}) > 0
        for: 4h
        labels: {severity: info}
        annotations:
          summary: "Approvals have been waiting for four hours without a break."

      - alert: BatonGatesFailing
        expr: sum(increase(baton_gates_total{gate!~"closed|no_handoff"}[1h])) > clamp_min(sum(increase(baton_gates_total[1h])) / 2, 5)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The gate turned most agents' work back in the last hour."

      - alert: BatonSpendHigh
        expr: sum(increase(baton_model_cost_usd_total[1h])) > 100
        labels: {severity: warning}
        annotations:
          summary: "Models cost over 100 dollars in the last hour."

      - alert: BatonUnpricedModel
        expr: sum(increase(baton_model_requests_total{priced="false"}[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: "The cost leaves out a model that has no price. Add it to gateway.prices."
