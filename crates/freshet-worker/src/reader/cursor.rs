//! One split as its task reads it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;
use std::time::Instant;

use freshet_connectors::{Source, Split, SplitReader};
use freshet_data::Result;
use freshet_operators::START_OF_TIME;
use freshet_plan::proto::{SplitMeasures, SplitState};

use crate::bell::{Bell, Reason};

pub struct Cursor {
    /// Its position is out of date while there is a reader.
    pub state: SplitState,
    pub reader: Option<Box<dyn SplitReader>>,
    /// Since when it has had no rows, and when to ask it again. The two are equal while rows are on their way.
    pub waiting: Option<(Instant, Instant)>,
    pub idle: bool,
    alarm: Arc<Alarm>,
}

/// Ends a split's wait early.
struct Alarm {
    rung: AtomicBool,
    bell: Arc<Bell>,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.rung.swap(true, Ordering::SeqCst) {
            self.bell.ring(Reason::Input);
        }
    }
}

impl Cursor {
    pub fn new(state: SplitState, bell: &Arc<Bell>) -> Self {
        let alarm = Arc::new(Alarm { rung: AtomicBool::new(false), bell: bell.clone() });
        Self { state, reader: None, waiting: None, idle: false, alarm }
    }

    /// Whether it may have rows.
    pub fn is_due(&self, now: Instant) -> bool {
        self.waiting.is_none_or(|(_, until)| until <= now) || self.alarm.rung.load(Ordering::SeqCst)
    }

    pub fn is_fetching(&self) -> bool {
        self.waiting.is_some_and(|(since, until)| since == until)
    }

    pub fn lag(&self) -> Option<u64> {
        self.reader.as_ref()?.lag()
    }

    pub fn measure(&self, now: Instant) -> SplitMeasures {
        SplitMeasures {
            id: self.state.id.clone(),
            watermark: Some(self.state.watermark).filter(|&time| time != START_OF_TIME),
            idle: self.idle,
            lag: self.lag(),
            quiet_ms: self.waiting.map_or(0, |(since, _)| now.saturating_duration_since(since).as_millis() as u64),
        }
    }

    /// Its reader, which is about to be read.
    pub fn open(&mut self, source: &dyn Source, cores: usize) -> Result<&mut dyn SplitReader> {
        self.alarm.rung.store(false, Ordering::SeqCst);
        Ok(match &mut self.reader {
            Some(reader) => reader.as_mut(),
            closed => {
                let reader = closed.insert(source.open(&split(self.state.clone()))?);
                reader.spread_over(cores);
                reader.wake_with(self.alarm.clone().into());
                reader.as_mut()
            }
        })
    }

    /// Where this row of its last batch is.
    pub fn place(&self, row: usize) -> String {
        self.reader.as_ref().and_then(|reader| reader.place(row)).unwrap_or_else(|| self.state.id.clone())
    }

    /// How much of its size has yet to be read.
    pub fn left(&self) -> f64 {
        self.state.size.max(1) as f64 * (1.0 - self.reader.as_ref().map_or(0.0, |reader| reader.share_read().min(1.0)))
    }

    pub fn saved(&self) -> SplitState {
        let position = self.reader.as_ref().map_or_else(|| self.state.position.clone(), |reader| reader.position());
        SplitState { position, ..self.state.clone() }
    }

    pub fn close(&mut self) {
        (self.state, self.reader) = (self.saved(), None);
    }
}

pub fn split(SplitState { id, size, position, .. }: SplitState) -> Split {
    Split { id, size, position }
}

pub fn unread(Split { id, size, position }: Split, order: u32) -> SplitState {
    SplitState { id, order, size, position, watermark: START_OF_TIME, highest: START_OF_TIME }
}
