//! A line on a terminal that shows how far a job has come.

use std::time::{Duration, Instant};

use freshet_api::JobStatus;
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

/// A quick job shows nothing.
const DELAY: Duration = Duration::from_millis(500);
const STEPS: u64 = 1000;
const BOUNDED: &str = "{bar:30} {percent:>3}%  {msg}, {elapsed}";
const ENDLESS: &str = "{spinner} {msg}, {elapsed}";

/// Draws on standard error, unless that is no terminal, and is wiped when dropped.
pub struct Progress {
    bar: ProgressBar,
    start: Instant,
}

impl Progress {
    pub fn start() -> Self {
        Self { bar: ProgressBar::new(STEPS).with_finish(ProgressFinish::AndClear), start: Instant::now() }
    }

    pub fn show(&self, status: &JobStatus) {
        if self.start.elapsed() < DELAY {
            return;
        }
        let template = if status.progress.is_some() { BOUNDED } else { ENDLESS };
        self.bar.set_style(ProgressStyle::with_template(template).expect("a valid template"));
        self.bar.set_position((status.progress.unwrap_or_default() * STEPS as f64) as u64);
        self.bar.set_message(
            status.waiting.clone().unwrap_or_else(|| format!("{} rows read", HumanCount(status.rows_read))),
        );
        self.bar.enable_steady_tick(Duration::from_millis(200));
    }
}
