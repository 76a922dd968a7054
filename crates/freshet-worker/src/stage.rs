//! A chain as it runs: a tree of stages, each of which calls those chained to it and feeds its own exchanges.

use freshet_connectors::SinkWriter;
use freshet_data::{ChangeBatch, Result};
use freshet_operators::{Context, Counters, END_OF_TIME, Operator};
use freshet_plan::proto::Time;
use freshet_plan::{Node, Operator as Plan, Sink, Source};
use freshet_state::OperatorState;

use crate::channel::Marker;
use crate::meter::Probe;
use crate::outlet::Outlet;

pub struct Stage {
    /// Its place in the graph.
    pub node: usize,
    pub work: Work,
    /// Whether it, or anything downstream, uses event time.
    pub timed: bool,
    pub watermark: i64,
    pub output_watermark: i64,
    pub idle: bool,
    pub counters: Counters,
    pub probe: Probe,
    pub next: Downstream,
}

pub enum Work {
    /// Passes rows on: a source, or any stage that has ended.
    None,
    Operator(Box<dyn Operator>, OperatorState),
    Sink(Writer),
    /// A source that passes rows on, with the writer of its dead-letter table.
    DeadLetters(Writer),
    Client(Box<dyn FnMut(ChangeBatch) -> Result<()>>),
}

pub struct Writer {
    pub writer: Box<dyn SinkWriter>,
    /// What errors call it.
    pub name: String,
}

pub struct Downstream {
    pub stages: Vec<Stage>,
    pub outlets: Vec<Outlet>,
}

/// What errors call a source or a sink.
pub fn name(node: &Node) -> String {
    match &node.operator {
        Plan::Source(Source { table, .. }) | Plan::Sink(Sink::Table(table)) => format!("table \"{}\"", table.name),
        _ => "VALUES".into(),
    }
}

impl Downstream {
    fn push(&mut self, batch: ChangeBatch, from: &Probe, now: i64) -> Result<()> {
        from.gave(batch.len());
        self.outlets.iter_mut().try_for_each(|outlet| outlet.push(&batch))?;
        let Some((last, others)) = self.stages.split_last_mut() else { return Ok(()) };
        others.iter_mut().try_for_each(|stage| stage.process(0, batch.clone(), now))?;
        last.process(0, batch, now)
    }
}

impl Stage {
    pub fn process(&mut self, input: usize, batch: ChangeBatch, now: i64) -> Result<()> {
        self.probe.took(batch.len());
        match &mut self.work {
            Work::None | Work::DeadLetters(_) => self.next.push(batch, &self.probe, now),
            Work::Operator(..) => self.call(now, |operator, cx| operator.process(input, batch, cx)).map(drop),
            Work::Sink(_) => self.with_writer(|writer| writer.write(&batch)).map(drop),
            Work::Client(deliver) => self.probe.time(|| deliver(batch)),
        }
    }

    /// Calls its writer, if it has one.
    pub fn with_writer<T>(&mut self, call: impl FnOnce(&mut dyn SinkWriter) -> Result<T>) -> Result<Option<T>> {
        let (Work::Sink(own) | Work::DeadLetters(own)) = &mut self.work else { return Ok(None) };
        self.probe.time(|| call(own.writer.as_mut())).map(Some).map_err(|error| error.context(&own.name))
    }

    /// Calls its operator, if it has one, and then gives memory back if the budget asks for that.
    pub fn call<T>(
        &mut self,
        now: i64,
        call: impl FnOnce(&mut dyn Operator, &mut Context<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let Work::Operator(operator, state) = &mut self.work else { return Ok(None) };
        let output = &mut |batch| self.next.push(batch, &self.probe, now);
        let mut cx = Context { watermark: self.watermark, now, counters: &mut self.counters, output };
        state.set_now(now);
        self.probe.time(|| {
            let result = call(operator.as_mut(), &mut cx)?;
            if state.must_evict() {
                operator.flush(&mut cx)?;
                state.evict()?;
            }
            Ok(Some(result))
        })
    }

    /// Takes the time of its input, which at [`END_OF_TIME`] has ended, and passes on that of its output.
    pub fn advance(&mut self, time: Time, now: i64) -> Result<()> {
        let ended = time.watermark == END_OF_TIME;
        if !ended && !self.timed {
            return Ok(());
        }
        if time.watermark > self.watermark {
            let held = self.call(now, |operator, cx| {
                let held = operator.advance(time.watermark, cx)?;
                cx.watermark = time.watermark;
                if ended {
                    operator.flush(cx)?;
                }
                Ok(held)
            })?;
            self.watermark = time.watermark;
            self.output_watermark = self.output_watermark.max(held.filter(|_| !ended).unwrap_or(time.watermark));
        }
        self.idle = time.idle;
        // Nobody waits for an idle task, so rows that it still held would come late.
        if time.idle {
            self.flush_operator(now)?;
        }
        self.pass_time_on(now)
    }

    fn pass_time_on(&mut self, now: i64) -> Result<()> {
        let time = Time { watermark: self.output_watermark, idle: self.idle && !self.is_waiting() };
        self.mark(if time.watermark == END_OF_TIME { Marker::End } else { Marker::Time(time) })?;
        self.next.stages.iter_mut().try_for_each(|stage| stage.advance(time, now))
    }

    /// Emits what its operator has held back, and sends what its exchanges have gathered.
    pub fn flush(&mut self, now: i64) -> Result<()> {
        // An operator that was waiting kept back that its input is idle.
        if self.flush_operator(now)? || self.idle {
            self.pass_time_on(now)?;
        }
        self.with_writer(|writer| writer.flush())?;
        self.next.outlets.iter_mut().try_for_each(Outlet::drain)
    }

    /// Says whether that raised the watermark of its output.
    fn flush_operator(&mut self, now: i64) -> Result<bool> {
        self.call(now, |operator, cx| operator.flush(cx))?;
        let raised = self.operator().and_then(Operator::flushed_watermark).filter(|&time| time > self.output_watermark);
        self.output_watermark = raised.unwrap_or(self.output_watermark);
        Ok(raised.is_some())
    }

    /// Sends a marker through its own exchanges.
    pub fn mark(&mut self, marker: Marker) -> Result<()> {
        self.next.outlets.iter_mut().try_for_each(|outlet| outlet.mark(marker))
    }

    /// Visits this stage and every one chained after it, each before those that it feeds.
    pub fn each(&mut self, visit: &mut dyn FnMut(&mut Self) -> Result<()>) -> Result<()> {
        visit(self)?;
        self.next.stages.iter_mut().try_for_each(|stage| stage.each(visit))
    }

    pub fn operator(&self) -> Option<&dyn Operator> {
        match &self.work {
            Work::Operator(operator, _) => Some(operator.as_ref()),
            _ => None,
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.operator().is_some_and(Operator::is_waiting)
    }

    /// When an operator of this stage, or of one after it, next wants waking.
    pub fn next_wake(&self) -> Option<i64> {
        let own = self.operator().and_then(Operator::next_wake);
        self.next.stages.iter().filter_map(Self::next_wake).chain(own).min()
    }
}
