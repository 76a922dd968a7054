//! Log lines, and the job that each line and thread belongs to. Never knows how a line reaches the leader.
//!
//! All work for a job is done inside its [`span`]. A thread stays inside it by being started with [`thread`], a closure
//! by [`carry`], and a future by `in_current_span`. Outside the span, an event names its job in a field `job`.

mod job;
mod layer;
mod limit;

pub use job::{Thread, carry, owner_of_thread, span, thread};
pub use layer::{Format, Listener, Logger, listen, printable};
pub use limit::Limit;

/// How often a profile samples stacks, in a second of CPU time. It is odd, so as not to keep step with any timer.
pub const SAMPLING_FREQUENCY: u32 = 99;
