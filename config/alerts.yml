# Prometheus alert rules. Every web process reports the same totals, so instances are merged with max, never sum.
groups:
  - name: orchestrator
    rules:
      - alert: OrchestratorMetricsMissing
        expr: absent(orchestrator_database_up)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No web process is being scraped, so no other alert can fire.

      - alert: OrchestratorDatabaseDown
        expr: max by (job) (orchestrator_database_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The database does not answer. Nothing can start or move until it does.

      - alert: OrchestratorReaperStopped
        expr: max by (job) (orchestrator_reaper_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No reaper is sweeping, so timers and lost work wait. Start `orchestrator beat`.

      - alert: OrchestratorQueueUnserved
        expr: max by (job, queue) (orchestrator_queue_depth) > 0 and max by (job, queue) (orchestrator_queue_workers) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The queue {{ $labels.queue }} has work and no worker.

      - alert: OrchestratorQueueBehind
        expr: max by (job, queue) (orchestrator_queue_oldest_wait_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Work on {{ $labels.queue }} has waited {{ $value | humanizeDuration }}. Check the broker, or add workers.

      - alert: OrchestratorRunsBlocked
        expr: max by (job) (orchestrator_runs_blocked) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} runs wait for an operator or a deploy. The console's fleet page lists them."

      - alert: OrchestratorRunsInDoubt
        expr: max by (job) (orchestrator_runs_in_doubt) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} closed runs have a step that may have taken effect. Find them with `orchestrator list --in-doubt`, and undo or dismiss each."

      - alert: OrchestratorRunsFailing
        expr: |
          sum by (job, workflow) (max without (instance) (rate(orchestrator_runs_closed_total{outcome=~"failed|timed_out"}[15m])))
            / sum by (job, workflow) (max without (instance) (rate(orchestrator_runs_closed_total[15m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.workflow }} runs fail or time out."

      - alert: OrchestratorWorkersDying
        expr: max by (job) (increase(orchestrator_leases_reaped_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workers keep vanishing in the middle of tasks. Look for crashes and out-of-memory kills.

      - alert: OrchestratorTimersLate
        expr: histogram_quantile(0.99, max by (job, le) (rate(orchestrator_timer_lateness_seconds_bucket[5m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The slowest timers fire {{ $value | humanizeDuration }} late.

      - alert: OrchestratorOutboxStuck
        expr: max by (job) (min_over_time(orchestrator_outbox_messages[10m])) > 0 and max by (job) (delta(orchestrator_outbox_messages[10m])) >= 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The outbox is not emptying. `orchestrator status` gives the cause.
