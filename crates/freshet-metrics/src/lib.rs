//! What a leader knows of a job's load: the workers' latest samples, totals over all its runs, and a history, all of
//! bounded size. Does no I/O and reads no clock: times are given, in milliseconds since 1970.

mod counts;
mod history;
mod job;
mod run;
mod tables;

pub use counts::{Counts, Shares};
pub use history::{OperatorPoint, Point};
pub use job::{Checkpoints, Completed, Failure, Failures, JobMetrics, Pending, Phase, Totals};
pub use run::{Holder, RunMetrics, Sample};
pub use tables::{Usage, table_of};

#[cfg(test)]
mod tests;
