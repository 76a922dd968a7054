//! The one thing that a task's thread sleeps on. Ringing it wakes the thread only for what it is waiting for.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use freshet_data::{Error, Result};
use freshet_plan::proto::Barrier;
use parking_lot::{Condvar, Mutex};

use crate::meter::Meter;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// A message or a barrier has come.
    Input,
    /// An output has room again, or a lookup has its answer.
    Room,
}

#[derive(Default)]
pub struct Bell {
    /// Whoever waits says on it what for.
    pub meter: Arc<Meter>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    rung: [bool; 2],
    awaited: Option<Reason>,
    cancelled: bool,
    /// For a task that reads a source, and so has no channel to bring them.
    barriers: VecDeque<Barrier>,
    /// For such a task too: its table's new limit, in rows a second.
    rate_limit: Option<f64>,
}

impl Bell {
    pub fn new(meter: Meter) -> Self {
        Self { meter: Arc::new(meter), state: Mutex::default(), changed: Condvar::new() }
    }

    pub fn ring(&self, reason: Reason) {
        let mut state = self.state.lock();
        state.rung[reason as usize] = true;
        let wanted = state.awaited == Some(reason);
        drop(state);
        if wanted {
            self.changed.notify_one();
        }
    }

    /// Returns at once if it has rung for `reason` since the last such wait. Fails if the task is cancelled.
    pub fn wait(&self, reason: Reason, deadline: Option<Instant>) -> Result<()> {
        let mut state = self.state.lock();
        state.awaited = Some(reason);
        while !state.cancelled && !std::mem::take(&mut state.rung[reason as usize]) {
            match deadline {
                Some(deadline) if self.changed.wait_until(&mut state, deadline).timed_out() => break,
                Some(_) => {}
                None => self.changed.wait(&mut state),
            }
        }
        state.awaited = None;
        drop(state);
        self.check()
    }

    pub fn cancel(&self) {
        self.state.lock().cancelled = true;
        self.changed.notify_one();
    }

    /// Fails if the task is cancelled.
    pub fn check(&self) -> Result<()> {
        if self.state.lock().cancelled { Err(Error::unavailable("the task was cancelled")) } else { Ok(()) }
    }

    pub fn inject(&self, barrier: Barrier) {
        self.state.lock().barriers.push_back(barrier);
        self.ring(Reason::Input);
    }

    pub fn limit_rate(&self, rows_per_second: f64) {
        self.state.lock().rate_limit = Some(rows_per_second);
        self.ring(Reason::Input);
    }

    pub fn take_rate_limit(&self) -> Option<f64> {
        self.state.lock().rate_limit.take()
    }

    pub fn take_barrier(&self) -> Option<Barrier> {
        self.state.lock().barriers.pop_front()
    }
}
