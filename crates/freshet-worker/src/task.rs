//! The task loop: one parallel copy of a chain, on a thread of its own.
//!
//! It alone decides when operators are flushed: when a source upstream is waiting for data, when changes have waited
//! [`FLUSH_AGE`] or would take [`FLUSH_TIME`] to emit, after a [`LULL`], and before a barrier. A task that has ended drops
//! its keyed state but goes on passing barriers, so checkpoints need no special case for finished work.

mod build;
mod checkpoint;
mod measure;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_connectors::wall_clock;
use freshet_data::{KeyGroups, Result};
use freshet_operators::{Counters, END_OF_TIME};
use freshet_plan::proto::Time;
use freshet_plan::proto::worker_event::Kind;
use freshet_state::{StateConfig, TaskState};
use tokio::sync::watch;

use self::build::build;
use crate::bell::Reason;
use crate::channel::Marker;
use crate::clues::KeySampler;
use crate::gate::{Gate, GateConfig};
use crate::input::{Input, Step};
use crate::meter::Account;
use crate::outlet::Outlet;
use crate::pace::Pace;
use crate::reader::{Reader, ReaderConfig};
use crate::run::{Run, TaskHandle};
use crate::stage::{Stage, Work};

/// The longest that changes are held back under backlog.
const FLUSH_AGE: Duration = Duration::from_millis(500);
/// Holding a change back is cheap, however much work it causes downstream, and a barrier waits for all that work.
const FLUSH_TIME: Duration = Duration::from_millis(200);
/// While one task flushes, back-pressure starves its peers. They had better flush then too.
const LULL: Duration = Duration::from_millis(5);
/// How often a task without input looks whether other tasks need its memory.
const IDLE_TICK: Duration = Duration::from_millis(250);

/// A task's ends of the run's channels.
#[derive(Default)]
pub struct Ends {
    /// `None` for a task that reads a source.
    pub gate: Option<GateConfig>,
    /// By the node that feeds them.
    pub outlets: HashMap<usize, Vec<Outlet>>,
}

pub struct Task<'a> {
    run: &'a Arc<Run>,
    handle: &'a TaskHandle,
    input: Box<dyn Input>,
    head: Stage,
    /// Until the task ends. Dropping the sender tells uploads that they were abandoned, and did not fail.
    state: Option<(watch::Sender<()>, TaskState)>,
    /// The wall clock, in milliseconds. It never goes back.
    now: i64,
    /// When the oldest change that may still be held back came, and when the latest was done with.
    unflushed: Option<(Instant, Instant)>,
    /// The rows since the last flush, and how many there may be.
    unflushed_rows: usize,
    flush_pace: Pace,
    /// Whether anything has happened since [`Marker::Flush`] was last sent.
    unannounced: bool,
    /// Whether a barrier has stopped the job.
    stopped: bool,
    /// Whether its input has ended, and it has not.
    ending: bool,
    /// When it last published its measures.
    measured: Instant,
    samplers: Vec<KeySampler>,
}

impl<'a> Task<'a> {
    /// Restores the task's state, and builds its operators.
    pub fn open(run: &'a Arc<Run>, handle: &'a TaskHandle, mut ends: Ends) -> Result<Self> {
        let chain = &run.graph.chains[handle.task.chain];
        let (first, tasks) = (chain.nodes[0], chain.tasks(run.parallelism));
        let restored = &run.restored.nodes[first];
        let open_state = || {
            TaskState::open(StateConfig {
                dir: run.worker.dir.clone(),
                budget: run.worker.budget.clone(),
                store: run.store.clone(),
                runtime: run.runtime.clone(),
                key_groups: KeyGroups::of_task(handle.task.index, tasks),
                operators: chain.nodes.iter().map(|&node| run.restored.nodes[node].state_id).collect(),
                restore: run.restored.snapshots.clone(),
            })
        };
        let state = (restored.watermark != END_OF_TIME).then(open_state).transpose()?;
        let input: Box<dyn Input> = match ends.gate.take() {
            Some(gate) => Box::new(Gate::new(gate, restored.highest_watermark)),
            None => {
                let readers = run.tasks.iter().filter(|other| other.task.chain == handle.task.chain).count();
                let (source, bounded) = run.worker.source(&run.graph, first, run.time_uses[first], readers)?;
                let config = ReaderConfig {
                    node: &run.graph.nodes[first],
                    settings: &run.graph.settings,
                    source,
                    bounded,
                    time_use: run.time_uses[first],
                    restored,
                    index: handle.task.index,
                    readers: tasks,
                    cores: std::thread::available_parallelism().map_or(1, usize::from).min(run.parallelism as usize),
                    stop_after_rows: run.stop_after_rows,
                    bell: handle.bell.clone(),
                };
                Box::new(Reader::new(config, Instant::now())?)
            }
        };
        let head = build(run, handle, first, state.as_ref(), &mut ends)?;
        let state = state.map(|state| (watch::Sender::new(()), state));
        let (unflushed, unannounced) = (None, false);
        Ok(Self {
            run,
            handle,
            input,
            head,
            state,
            now: wall_clock(),
            unflushed,
            unflushed_rows: 0,
            flush_pace: Pace::doubling(FLUSH_TIME),
            unannounced,
            stopped: false,
            ending: false,
            measured: Instant::now(),
            samplers: if tasks > 1 { KeySampler::for_inputs(&run.graph, first, Instant::now()) } else { Vec::new() },
        })
    }

    /// Only returns with an error, which is also how it is cancelled.
    pub fn run(mut self) -> Result<()> {
        // The first node has the time that no other claims: reading, receiving, and taking snapshots.
        self.handle.bell.meter.switch(Account::Node(0));
        self.measure(Instant::now())?;
        self.run.report(Kind::Started(self.handle.id));
        // A reader greets its receivers itself, since without splits its first word must be that it has ended.
        if self.state.is_some() && !self.run.graph.is_read(self.handle.task.chain) {
            for (input, edge) in self.run.graph.nodes[self.head.node].inputs.iter().enumerate() {
                if self.run.restored.nodes[edge.node].output_watermark == END_OF_TIME {
                    self.head.call(self.now, |operator, cx| operator.end_input(input, cx))?;
                }
            }
            // Operators are restored at the least of the old tasks' watermarks, so that no window is passed over. They
            // go on to the greatest before any row comes, so that none is opened again.
            let watermark = self.run.restored.nodes[self.head.node].highest_watermark;
            self.head.advance(Time { watermark, idle: false }, self.now)?;
            self.changed(Instant::now())?;
        }
        loop {
            self.handle.bell.check()?;
            self.now = wall_clock();
            let now = Instant::now();
            self.measure_if_due(now)?;
            if self.next_wake().is_some_and(|wake| wake <= self.now) {
                self.wake()?;
            } else if self.unflushed.is_some_and(|(since, _)| now - since >= FLUSH_AGE) {
                self.flush(false)?;
            }
            if self.ending && self.head.is_waiting() {
                self.flush(true)?;
            }
            if self.ending && !self.head.is_waiting() {
                self.end()?;
            }
            match self.input.next(now, self.head.operator().and_then(|operator| operator.preferred_input()))? {
                Step::Batch { input, batch } => {
                    self.unflushed_rows += batch.len();
                    self.samplers.iter_mut().for_each(|sampler| sampler.see(input, &batch));
                    self.head.process(input, batch, self.now)?;
                    self.changed(now)?;
                }
                Step::DeadLetters(batch) => {
                    self.head.with_writer(|writer| writer.write(&batch))?;
                    self.changed(now)?;
                }
                Step::Time(_) | Step::InputEnded(_) if self.state.is_none() => {}
                Step::Time(time) => {
                    self.head.advance(time, self.now)?;
                    self.changed(now)?;
                }
                Step::InputEnded(input) => {
                    self.head.call(self.now, |operator, cx| operator.end_input(input, cx))?;
                    self.changed(now)?;
                }
                Step::Barrier(barrier) => self.checkpoint(barrier)?,
                Step::Ended => self.ending = true,
                Step::Paused => self.run.report(Kind::Paused(self.handle.id)),
                Step::Wait { flush, until } => self.wait(flush, until)?,
            }
        }
    }

    fn changed(&mut self, now: Instant) -> Result<()> {
        self.unflushed = Some((self.unflushed.map_or(now, |(since, _)| since), Instant::now()));
        self.unannounced = true;
        if self.run.graph.settings.batch_rows == 1 || self.unflushed_rows >= self.flush_pace.rows() {
            self.flush(false)?;
        }
        self.publish_progress()
    }

    fn publish_progress(&mut self) -> Result<()> {
        let mut counters = Counters::default();
        self.head.each(&mut |stage| {
            counters.late_rows += stage.counters.late_rows;
            counters.stray_retractions += stage.counters.stray_retractions;
            Ok(())
        })?;
        let holds_time = self.head.timed && !self.head.idle && self.head.watermark != END_OF_TIME;
        let mut progress = self.handle.progress.lock();
        self.input.report(&mut progress);
        (progress.late_rows, progress.stray_retractions) = (counters.late_rows, counters.stray_retractions);
        progress.watermark =
            (holds_time && self.run.graph.is_read(self.handle.task.chain)).then_some(self.head.watermark);
        Ok(())
    }

    /// With `announce`, tasks downstream are asked to flush too.
    fn flush(&mut self, announce: bool) -> Result<()> {
        let now = self.now;
        if self.unflushed.take().is_some() {
            let start = Instant::now();
            self.head.each(&mut |stage| stage.flush(now))?;
            if self.unflushed_rows > 0 {
                self.flush_pace.observe(std::mem::take(&mut self.unflushed_rows), start.elapsed());
            }
        }
        if announce && std::mem::take(&mut self.unannounced) {
            self.head.each(&mut |stage| stage.mark(Marker::Flush))?;
        }
        Ok(())
    }

    fn next_wake(&self) -> Option<i64> {
        self.head.next_wake().filter(|_| !self.stopped)
    }

    fn wake(&mut self) -> Result<()> {
        let now = self.now;
        self.head.each(&mut |stage| {
            if stage.operator().and_then(|operator| operator.next_wake()).is_some_and(|wake| wake <= now) {
                stage.call(now, |operator, cx| operator.wake(cx))?;
            }
            Ok(())
        })?;
        self.changed(Instant::now())?;
        self.flush(true)
    }

    fn wait(&mut self, flush: bool, until: Option<Instant>) -> Result<()> {
        if flush || self.unflushed.is_some_and(|(_, latest)| latest.elapsed() >= LULL) {
            self.flush(flush)?;
        }
        self.input.report(&mut self.handle.progress.lock());
        let (now, clock) = (Instant::now(), self.now);
        let tick = self.state.as_ref().map(|_| now + IDLE_TICK);
        let wake = self.next_wake().map(|wake| wake.saturating_sub(wall_clock()).clamp(0, 60_000).unsigned_abs());
        let wake = wake.map(|millis| now + Duration::from_millis(millis));
        let deadline = [until, tick, wake, self.unflushed.map(|(_, latest)| latest + LULL)].into_iter().flatten().min();
        let (bell, account) =
            (&self.handle.bell, if self.input.is_fetching() { Account::Node(0) } else { Account::Idle });
        bell.meter.during(account, || bell.wait(Reason::Input, deadline))?;
        self.head.each(&mut |stage| stage.call(clock, |_, _| Ok(())).map(drop))
    }

    fn end(&mut self) -> Result<()> {
        let now = self.now;
        self.head.advance(Time { watermark: END_OF_TIME, idle: false }, now)?;
        self.head.each(&mut |stage| stage.flush(now))?;
        self.publish_progress()?;
        self.measure(Instant::now())?;
        self.run.report(Kind::Ended(self.handle.id));
        (self.state, self.ending) = (None, false);
        self.head.each(&mut |stage| {
            if matches!(stage.work, Work::Operator(..)) {
                stage.work = Work::None;
            }
            Ok(())
        })?;
        self.measure(Instant::now())
    }
}
