# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - { series: 'freshet_leader{instance="a"}', values: 1x9 0x20 }
      - { series: 'freshet_leader{instance="b"}', values: 0x19 1x10 }
    alert_rule_test:
      - { alertname: FreshetNoLeader, eval_time: 5m }
      - { alertname: FreshetNoLeader, eval_time: 25m }
      - alertname: FreshetNoLeader
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: "critical" }
            exp_annotations:
              summary: No coordinator leads, or Prometheus cannot scrape the one that does.

  - interval: 1m
    input_series:
      - { series: 'freshet_job_failed{job_name="orders"}', values: _x5 1x5 stale }
    alert_rule_test:
      - { alertname: FreshetJobFailed, eval_time: 2m }
      - { alertname: FreshetJobFailed, eval_time: 15m }
      - alertname: FreshetJobFailed
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: "critical", job_name: "orders" }
            exp_annotations:
              summary: Job orders has failed. `freshet status` says why.

  - interval: 1m
    input_series:
      - { series: 'freshet_job_running{job_name="orders"}', values: 0x15 }
      - { series: 'freshet_job_running{job_name="rescaled"}', values: 1x8 0 0 1x5 }
    alert_rule_test:
      - { alertname: FreshetJobNotRunning, eval_time: 3m }
      - alertname: FreshetJobNotRunning
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: "critical", job_name: "orders" }
            exp_annotations:
              summary: Job orders has been waiting for slots, or recovering, for 5 minutes.

  - interval: 1m
    input_series:
      - { series: 'freshet_job_restarts_total{job_name="orders"}', values: 0+1x10 10x30 }
      - { series: 'freshet_job_restarts_total{job_name="once"}', values: 7x5 8x35 }
    alert_rule_test:
      - { alertname: FreshetJobRestarting, eval_time: 35m }
      - alertname: FreshetJobRestarting
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: "warning", job_name: "orders" }
            exp_annotations:
              summary: Job orders keeps restarting. `freshet doctor` gives the first error.

  - interval: 1m
    input_series:
      - { series: 'freshet_job_checkpoint_age_seconds{job_name="orders"}', values: 0+60x15 }
      - { series: 'freshet_job_checkpoint_interval_seconds{job_name="orders"}', values: 10x15 }
      - { series: 'freshet_job_checkpoint_age_seconds{job_name="hourly"}', values: 0+60x15 }
      - { series: 'freshet_job_checkpoint_interval_seconds{job_name="hourly"}', values: 3600x15 }
    alert_rule_test:
      - { alertname: FreshetCheckpointsStalled, eval_time: 4m }
      - alertname: FreshetCheckpointsStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: "critical", job_name: "orders" }
            exp_annotations:
              summary: Job orders completes no checkpoint, so its sinks commit nothing.

  - interval: 1m
    input_series:
      - { series: 'freshet_job_checkpoint_failures_total{job_name="orders"}', values: 0+1x10 10x30 }
      - { series: 'freshet_job_checkpoint_failures_total{job_name="reset"}', values: 9x5 0x35 }
    alert_rule_test:
      - { alertname: FreshetCheckpointsFailing, eval_time: 35m }
      - alertname: FreshetCheckpointsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: "warning", job_name: "orders" }
            exp_annotations:
              summary: Checkpoints of job orders keep failing.

  - interval: 1m
    input_series:
      - { series: 'freshet_source_lag_records{job_name="orders",table="t"}', values: 0+5000x30 }
      - { series: 'freshet_source_lag_records{job_name="catching-up",table="t"}', values: 900000-5000x30 }
    alert_rule_test:
      - { alertname: FreshetLagGrowing, eval_time: 10m }
      - alertname: FreshetLagGrowing
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: "warning", job_name: "orders", table: "t" }
            exp_annotations:
              summary: Job orders falls further behind table t.

  - interval: 1m
    input_series:
      - { series: 'freshet_source_watermark_delay_seconds{job_name="orders",table="t"}', values: 5+60x30 }
      - { series: 'freshet_source_watermark_delay_seconds{job_name="tolerant",table="t"}', values: 3600x30 }
    alert_rule_test:
      - { alertname: FreshetWatermarkStuck, eval_time: 8m }
      - alertname: FreshetWatermarkStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: "warning", job_name: "orders", table: "t" }
            exp_annotations:
              summary: Event time hardly moves in table t of job orders. `freshet doctor` names the partition.

  - interval: 1m
    input_series:
      - { series: 'freshet_job_blocked_ratio{job_name="orders"}', values: 0.95x30 }
      - { series: 'freshet_job_blocked_ratio{job_name="burst"}', values: 0x10 1x7 0x13 }
    alert_rule_test:
      - { alertname: FreshetBackPressure, eval_time: 10m }
      - alertname: FreshetBackPressure
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: "warning", job_name: "orders" }
            exp_annotations:
              summary: Job orders is held up by one of its operators. `freshet doctor` says which.

  - interval: 1m
    input_series:
      - { series: 'freshet_operator_late_rows_total{job_name="orders",operator="#2 WindowAggregate"}', values: 0+50x20 }
      - { series: 'freshet_job_rows_read_total{job_name="orders"}', values: 0+1000x20 }
      - { series: 'freshet_operator_late_rows_total{job_name="few",operator="#2 WindowAggregate"}', values: 0+1x20 }
      - { series: 'freshet_job_rows_read_total{job_name="few"}', values: 0+1000x20 }
    alert_rule_test:
      - { alertname: FreshetLateRows, eval_time: 3m }
      - alertname: FreshetLateRows
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: "warning", job_name: "orders" }
            exp_annotations:
              summary: More than 1% of the rows of job orders come too late for their windows.

  - interval: 1m
    input_series:
      - { series: 'freshet_source_bad_records_total{job_name="orders",table="t"}', values: 4x5 5x30 }
    alert_rule_test:
      - { alertname: FreshetBadRecords, eval_time: 4m }
      - { alertname: FreshetBadRecords, eval_time: 30m }
      - alertname: FreshetBadRecords
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: "warning", job_name: "orders", table: "t" }
            exp_annotations:
              summary: Job orders passes over records of table t that it cannot read.

  - interval: 1m
    input_series:
      - { series: 'freshet_worker_resident_memory_bytes{worker="w:7071"}', values: 1100x9 1600x10 }
      - { series: 'freshet_worker_memory_budget_bytes{worker="w:7071"}', values: 1000x20 }
    alert_rule_test:
      - { alertname: FreshetWorkerOverBudget, eval_time: 8m }
      - alertname: FreshetWorkerOverBudget
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: "warning", worker: "w:7071" }
            exp_annotations:
              summary: The worker at w:7071 takes far more memory than its budget.

  - interval: 1m
    input_series:
      - { series: 'freshet_worker_open_fds{worker="w:7071"}', values: 100x9 900x10 }
      - { series: 'freshet_worker_max_fds{worker="w:7071"}', values: 1024x20 }
    alert_rule_test:
      - { alertname: FreshetWorkerDescriptors, eval_time: 8m }
      - alertname: FreshetWorkerDescriptors
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: "warning", worker: "w:7071" }
            exp_annotations:
              summary: The worker at w:7071 is running out of file descriptors.

  - interval: 1m
    input_series:
      - { series: 'freshet_job_mirrored_checkpoint_age_seconds{job_name="orders"}', values: 10x9 400+60x10 }
      - { series: 'freshet_job_checkpoint_interval_seconds{job_name="orders"}', values: 10x20 }
    alert_rule_test:
      - { alertname: FreshetMirrorBehind, eval_time: 8m }
      - alertname: FreshetMirrorBehind
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: "warning", job_name: "orders" }
            exp_annotations:
              summary: The mirror gets no checkpoint of job orders. `freshet status` says why.
