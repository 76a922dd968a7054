# alerts.test.yml has a case in which each fires, and one in which it must not.
groups:
  - name: freshet
    rules:
      - alert: FreshetNoLeader
        expr: absent(freshet_leader == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No coordinator leads, or Prometheus cannot scrape the one that does.

      - alert: FreshetJobFailed
        expr: freshet_job_failed == 1
        labels: { severity: critical }
        annotations:
          summary: Job {{ $labels.job_name }} has failed. `freshet status` says why.

      - alert: FreshetJobNotRunning
        expr: freshet_job_running == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Job {{ $labels.job_name }} has been waiting for slots, or recovering, for 5 minutes.

      - alert: FreshetJobRestarting
        expr: increase(freshet_job_restarts_total[15m]) >= 3
        labels: { severity: warning }
        annotations:
          summary: Job {{ $labels.job_name }} keeps restarting. `freshet doctor` gives the first error.

      - alert: FreshetCheckpointsStalled
        expr: freshet_job_checkpoint_age_seconds > 3 * freshet_job_checkpoint_interval_seconds + 300
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Job {{ $labels.job_name }} completes no checkpoint, so its sinks commit nothing.

      - alert: FreshetCheckpointsFailing
        expr: increase(freshet_job_checkpoint_failures_total[15m]) >= 3
        labels: { severity: warning }
        annotations:
          summary: Checkpoints of job {{ $labels.job_name }} keep failing.

      - alert: FreshetMirrorBehind
        expr: freshet_job_mirrored_checkpoint_age_seconds > 3 * freshet_job_checkpoint_interval_seconds + 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The mirror gets no checkpoint of job {{ $labels.job_name }}. `freshet status` says why.

      - alert: FreshetLagGrowing
        expr: freshet_source_lag_records > 10000 and deriv(freshet_source_lag_records[10m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Job {{ $labels.job_name }} falls further behind table {{ $labels.table }}.

      - alert: FreshetWatermarkStuck
        expr: freshet_source_watermark_delay_seconds > 600 and deriv(freshet_source_watermark_delay_seconds[10m]) > 0.5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Event time hardly moves in table {{ $labels.table }} of job {{ $labels.job_name }}. `freshet doctor` names the partition.

      - alert: FreshetBackPressure
        expr: avg_over_time(freshet_job_blocked_ratio[5m]) > 0.8
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Job {{ $labels.job_name }} is held up by one of its operators. `freshet doctor` says which.

      - alert: FreshetLateRows
        expr: sum by (job_name) (rate(freshet_operator_late_rows_total[10m])) > 0.01 * sum by (job_name) (rate(freshet_job_rows_read_total[10m]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: More than 1% of the rows of job {{ $labels.job_name }} come too late for their windows.

      - alert: FreshetBadRecords
        expr: increase(freshet_source_bad_records_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Job {{ $labels.job_name }} passes over records of table {{ $labels.table }} that it cannot read.

      - alert: FreshetWorkerOverBudget
        expr: freshet_worker_resident_memory_bytes > 1.5 * freshet_worker_memory_budget_bytes
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The worker at {{ $labels.worker }} takes far more memory than its budget.

      - alert: FreshetWorkerDescriptors
        expr: freshet_worker_open_fds > 0.8 * freshet_worker_max_fds
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The worker at {{ $labels.worker }} is running out of file descriptors.
