//! Every metric of `/metrics`, by what it is about. `docs/metrics.md` lists them, and a test keeps the two alike.

use freshet_api::{JobState, JobStatus, WorkerStatus};
use freshet_metrics::{JobMetrics, Totals, Usage};
use freshet_plan::proto::{NodeMeasures, ProcessMeasures, WorkerMeasures};

use super::exposition::Metric;

pub struct JobFacts {
    pub status: JobStatus,
    pub metrics: JobMetrics,
    pub busy: Option<f64>,
    pub blocked: Option<f64>,
    pub now_ms: i64,
}

pub struct OperatorFacts {
    pub totals: Totals,
    /// 0 while the job is not running.
    pub tasks: usize,
    /// Only of an operator with state.
    pub stored_bytes: Option<u64>,
    pub can_drop_late: bool,
    pub delay_ms: Option<i64>,
}

pub struct TableFacts {
    pub counts: NodeMeasures,
    pub lag: Option<u64>,
    pub delay_ms: Option<i64>,
}

impl JobFacts {
    /// `None` for a batch job, whose only checkpoint is its last.
    fn checkpoint_interval(&self) -> Option<f64> {
        let settings = &self.metrics.run.as_ref()?.graph.settings;
        (!settings.batch).then_some(settings.checkpoint_interval.as_secs_f64())
    }
}

impl OperatorFacts {
    fn state(&self) -> Option<&NodeMeasures> {
        self.stored_bytes.map(|_| &self.totals.node)
    }

    fn memory(&self) -> Option<&NodeMeasures> {
        self.state().filter(|_| self.tasks > 0)
    }
}

fn count(count: impl Into<u64>) -> Option<f64> {
    Some(count.into() as f64)
}

fn micros(micros: u64) -> Option<f64> {
    Some(micros as f64 / 1e6)
}

fn millis(millis: i64) -> Option<f64> {
    Some(millis as f64 / 1e3)
}

/// A list of metrics of one kind of subject: each a name, what it means, and how to work it out.
macro_rules! metrics {
    ($($list:ident of $subject:ident: $facts:ty { $($name:literal $help:literal => $value:expr;)+ })+) => {
        $(pub const $list: &[Metric<$facts>] = &[$(Metric { name: $name, help: $help, value: |$subject| $value }),+];)+
    };
}

metrics! {
    LEADER of leads: bool {
        "freshet_leader" "1 on the leader, 0 on a standby." => count(*leads);
    }
    PROCESS of own: Option<ProcessMeasures> {
        "process_cpu_seconds_total" "Processor time that the coordinator has used." => micros((*own)?.cpu_us);
        "process_resident_memory_bytes" "The coordinator's memory." => count((*own)?.resident_bytes);
        "process_open_fds" "Its open files and sockets." => count((*own)?.descriptors);
        "process_max_fds" "The limit on those." => count((*own)?.most_descriptors);
    }
    CLUSTER of workers: usize {
        "freshet_workers" "The workers that have joined." => count(*workers as u64);
    }
    STATE of jobs: usize {
        "freshet_jobs" "The jobs in each state." => count(*jobs as u64);
    }
    WORKER of worker: (WorkerStatus, Option<WorkerMeasures>) {
        "freshet_worker_slots" "Its slots." => count(worker.0.slots);
        "freshet_worker_free_slots" "Those that no job holds." => count(worker.0.free_slots);
        "freshet_worker_memory_budget_bytes" "Its --memory." => count(worker.0.memory);
        "freshet_worker_state_memory_bytes" "The state that it has in memory." => count(worker.1?.state_bytes);
        "freshet_worker_resident_memory_bytes" "Its process's memory." => count(worker.1?.process?.resident_bytes);
        "freshet_worker_cpu_seconds_total" "Processor time that it has used." => micros(worker.1?.process?.cpu_us);
        "freshet_worker_open_fds" "Its open files and sockets." => count(worker.1?.process?.descriptors);
        "freshet_worker_max_fds" "The limit on those." => count(worker.1?.process?.most_descriptors);
        "freshet_worker_threads" "Its threads." => count(worker.1?.process?.threads);
    }
    FAILED of _job: () {
        "freshet_job_failed" "1 for a job that has failed." => Some(1.0);
    }
    JOB of job: JobFacts {
        "freshet_job_running" "1 while all its tasks run, 0 while it waits or recovers."
            => count(job.status.state == JobState::Running);
        "freshet_job_parallelism" "Its slots." => count(job.status.parallelism);
        "freshet_job_restarts_total" "Its restarts after a failure." => count(job.status.restarts);
        "freshet_job_rows_read_total" "Rows that its sources gave."
            => count(job.metrics.table_totals(Usage::Read, None).rows_out);
        "freshet_job_rows_written_total" "Changes that its sinks took."
            => count(job.metrics.table_totals(Usage::Written, None).rows_in);
        "freshet_job_busy_ratio" "The share of the last seconds for which its busiest task worked." => job.busy;
        "freshet_job_blocked_ratio" "Likewise for the task that was blocked the most." => job.blocked;
        "freshet_job_watermark_delay_seconds" "The time less its least watermark."
            => millis(job.now_ms.saturating_sub(job.metrics.running()?.watermark()?));
        "freshet_job_checkpoints_total" "Completed checkpoints." => count(job.metrics.checkpoints.count);
        "freshet_job_checkpoint_failures_total" "Checkpoints that were given up."
            => count(job.metrics.checkpoints.failures.count);
        "freshet_job_checkpoint_seconds_total" "The durations of its checkpoints."
            => micros(job.metrics.checkpoints.duration_ms * 1000);
        "freshet_job_last_checkpoint_duration_seconds" "How long the last one took."
            => micros(job.metrics.checkpoints.recent.back()?.duration_ms * 1000);
        "freshet_job_last_checkpoint_size_bytes" "Its size." => count(job.metrics.checkpoints.recent.back()?.size_bytes);
        "freshet_job_checkpoint_interval_seconds" "How often it means to take one." => job.checkpoint_interval();
        "freshet_job_checkpoint_age_seconds" "The time since the last one, or since the job was started."
            => job.checkpoint_interval().and(millis(job.now_ms - job.metrics.checkpoints.since_ms));
        "freshet_job_mirrored_checkpoint_age_seconds" "The time since the last checkpoint that is whole in the mirror."
            => millis(job.now_ms - job.status.mirror.as_ref()?.completed_at.unwrap_or(job.status.submitted_at).as_millisecond());
    }
    OPERATOR of own: OperatorFacts {
        "freshet_operator_tasks" "The tasks that run it." => count(own.tasks as u64);
        "freshet_operator_rows_in_total" "Changes that it took." => count(own.totals.node.rows_in);
        "freshet_operator_rows_out_total" "Changes that it gave." => count(own.totals.node.rows_out);
        "freshet_operator_busy_seconds_total" "Its own time, over all its tasks." => micros(own.totals.node.busy_us);
        "freshet_operator_blocked_seconds_total" "Time for which its tasks waited for a slower chain."
            => micros(own.totals.blocked_us);
        "freshet_operator_watermark_delay_seconds" "The time less its watermark." => millis(own.delay_ms?);
        "freshet_operator_late_rows_total" "Rows that came after their watermark."
            => count(own.totals.node.late_rows).filter(|_| own.can_drop_late);
        "freshet_operator_state_memory_bytes" "Its state in memory." => count(own.memory()?.state_bytes);
        "freshet_operator_state_memory_keys" "The keys, timers and waiting rows in memory."
            => count(own.memory()?.state_keys);
        "freshet_operator_state_stored_bytes" "Its state in the last checkpoint." => count(own.stored_bytes?);
        "freshet_operator_state_lookups_total" "Keys of its state that it asked for." => count(own.state()?.state_lookups);
        "freshet_operator_state_misses_total" "Those that were looked for on disk." => count(own.state()?.state_misses);
        "freshet_operator_state_evicted_bytes_total" "Memory that it gave up by moving state to disk."
            => count(own.state()?.evicted_bytes);
    }
    SOURCE of table: TableFacts {
        "freshet_source_rows_total" "Rows read from the table." => count(table.counts.rows_out);
        "freshet_source_bad_records_total" "Records that could not be decoded." => count(table.counts.bad_records);
        "freshet_source_lag_records" "Records that have yet to be read." => count(table.lag?);
        "freshet_source_watermark_delay_seconds" "The time less the table's watermark." => millis(table.delay_ms?);
    }
    PARTITION of lag: u64 {
        "freshet_source_partition_lag_records" "Records of one partition that have yet to be read." => count(*lag);
    }
    LOOKUP of table: TableFacts {
        "freshet_lookup_keys_total" "Keys that were looked up in the table." => count(table.counts.lookups);
        "freshet_lookup_misses_total" "Those that no cache had." => count(table.counts.lookup_misses);
        "freshet_lookup_seconds_total" "Time spent joining, and waiting for answers." => micros(table.counts.busy_us);
    }
    SINK of table: TableFacts {
        "freshet_sink_rows_total" "Changes written to the table." => count(table.counts.rows_in);
        "freshet_sink_write_seconds_total" "Time that tasks spent writing them." => micros(table.counts.busy_us);
    }
}
