//! A job's history as rates, for charts.

use freshet_api::{JobRates, JobSeries, SeriesCheckpoint, SeriesFailure, SeriesPoint, SeriesQuery, timestamp};
use freshet_data::{Error, Result};
use freshet_metrics::{Completed, Failures, JobMetrics, OperatorPoint, Point};
use freshet_plan::Fingerprint;

use super::WINDOW;

const DEFAULT_MINUTES: u32 = 15;
const MINUTE_MS: i64 = 60_000;

pub fn series(metrics: &JobMetrics, query: &SeriesQuery, now_ms: i64) -> Result<JobSeries> {
    let parse = |id: &str| {
        let not_an_id = |_| Error::invalid(format!("{id:?} is no operator's id")).with_hint("the job's graph has them");
        u64::from_str_radix(id, 16).map(Fingerprint).map_err(not_an_id)
    };
    let operator = query.operator.as_deref().map(parse).transpose()?;
    let from_ms = now_ms - i64::from(query.minutes.unwrap_or(DEFAULT_MINUTES)) * MINUTE_MS;
    let failures = |failures: &Failures| {
        let recent = failures.recent.iter().filter(|failure| failure.at_ms >= from_ms);
        recent.map(|failure| SeriesFailure { at: timestamp(failure.at_ms), error: failure.error.clone() }).collect()
    };
    let checkpoint = |&Completed { id, at_ms, duration_ms, size_bytes }: &Completed| SeriesCheckpoint {
        id,
        at: timestamp(at_ms),
        duration_ms,
        size_bytes,
    };
    Ok(JobSeries {
        points: metrics.points(from_ms).windows(2).filter_map(|pair| between(&pair[0], &pair[1], operator)).collect(),
        checkpoints: metrics.checkpoints.recent.iter().filter(|one| one.at_ms >= from_ms).map(checkpoint).collect(),
        failed_checkpoints: failures(&metrics.checkpoints.failures),
        restarts: failures(&metrics.crashes),
    })
}

/// `None` until the job has two points.
pub fn rates(metrics: &JobMetrics, name: String) -> Option<JobRates> {
    let points = metrics.points(metrics.last_point()?.at_ms - MINUTE_MS);
    let (last, earlier) = points.split_last()?;
    let from = earlier.iter().rfind(|point| last.at_ms - point.at_ms >= WINDOW.as_millis() as i64);
    let read = |pair: &[std::sync::Arc<Point>]| per_second(&pair[0], &pair[1], |point| point.rows_read);
    Some(JobRates {
        name,
        now: between(from.or(earlier.first())?, last, None)?,
        recent_rows_per_second: points.windows(2).map(read).collect(),
    })
}

fn per_second(then: &Point, now: &Point, count: impl Fn(&Point) -> u64) -> f64 {
    count(now).saturating_sub(count(then)) as f64 * 1000.0 / (now.at_ms - then.at_ms) as f64
}

/// `None` if the job did not have that operator at both times.
fn between(then: &Point, now: &Point, operator: Option<Fingerprint>) -> Option<SeriesPoint> {
    if operator.is_some_and(|id| then.operator(id).and(now.operator(id)).is_none()) {
        return None;
    }
    let sum = |point: &Point, count: fn(&OperatorPoint) -> u64| -> u64 {
        point.operators.iter().filter(|own| operator.is_none_or(|id| own.id == id)).map(count).sum()
    };
    let rate = |of_job: fn(&Point) -> u64, of_operator: fn(&OperatorPoint) -> u64| {
        per_second(then, now, |point| if operator.is_some() { sum(point, of_operator) } else { of_job(point) })
    };
    // Workers time their tasks, and the leader the points, so a share can come out a little high.
    let share = |micros_per_second: f64| (micros_per_second / 1e6).min(1.0);
    Some(SeriesPoint {
        at: timestamp(now.at_ms),
        rows_in_per_second: rate(|job| job.rows_read, |own| own.rows_in),
        rows_out_per_second: rate(|job| job.rows_written, |own| own.rows_out),
        late_rows_per_second: per_second(then, now, |point| sum(point, |own| own.late_rows)),
        busy: share(rate(|job| job.busy_us, |own| own.busy_us)),
        state_memory_bytes: sum(now, |own| own.state_bytes),
        state_stored_bytes: sum(now, |own| own.stored_bytes),
        blocked: share(per_second(then, now, |job| job.blocked_us)),
        bad_records_per_second: per_second(then, now, |job| job.bad_records),
        watermark_delay_ms: now.watermark.map(|watermark| now.at_ms.saturating_sub(watermark)),
        lag: now.lag,
    })
}
