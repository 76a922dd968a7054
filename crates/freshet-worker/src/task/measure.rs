//! Publishes what only the task's thread can see, and what is too costly to look at for each batch.

use std::time::{Duration, Instant};

use freshet_data::Result;
use freshet_operators::{END_OF_TIME, START_OF_TIME};
use rustix::time::ClockId;

use super::Task;
use crate::process::cpu_micros;
use crate::stage::Work;

const INTERVAL: Duration = Duration::from_millis(200);

impl Task<'_> {
    pub(super) fn measure_if_due(&mut self, now: Instant) -> Result<()> {
        if now - self.measured >= INTERVAL { self.measure(now) } else { Ok(()) }
    }

    pub(super) fn measure(&mut self, now: Instant) -> Result<()> {
        self.measured = now;
        self.handle.bell.meter.publish(|task| {
            (task.ended, task.cpu_us) = (self.state.is_none(), cpu_micros(ClockId::ThreadCPUTime));
            self.input.measure(task, now);
            task.clues.get_or_insert_default().keys = self.samplers.iter_mut().map(|keys| keys.measure(now)).collect();
            self.head.each(&mut |stage| {
                let node = &mut task.nodes[stage.probe.place];
                node.late_rows = stage.counters.late_rows;
                node.watermark = Some(stage.watermark).filter(|time| ![START_OF_TIME, END_OF_TIME].contains(time));
                (node.state_bytes, node.state_keys) = (0, 0);
                if let Work::Operator(_, state) = &stage.work {
                    state.measure(node);
                }
                Ok(())
            })
        })
    }
}
