//! One task's reading of a source: which split to read next, how fast, and where a barrier may come.

mod cursor;
mod deal;
mod discover;
mod rejects;
mod throttle;
mod watermarks;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_connectors::{BadRecord, Read, Source, Split};
use freshet_data::{Field, Result};
use freshet_expr::Evaluator;
use freshet_operators::{END_OF_TIME, START_OF_TIME};
use freshet_plan::proto::{NodeState, ReaderMeasures, SplitState, TaskMeasures, TaskProgress, Time};
use freshet_plan::{JobSettings, Node, Operator};

use self::cursor::Cursor;
pub use self::cursor::{split, unread};
use self::discover::{Finder, Share};
use self::rejects::Rejects;
use self::throttle::Throttle;
use crate::bell::{Bell, Reason};
use crate::clues::Reading;
use crate::event_time::TimeUse;
use crate::input::{Input, Step};
use crate::pace::Pace;
use crate::stage::name;

/// How long one batch should take to pass down the chain; a barrier waits for that.
const BATCH_TIME: Duration = Duration::from_millis(100);
/// The rows read from a split only to learn its watermark.
const PROBE_ROWS: usize = 16;
/// Beyond this many open splits, one that was only probed is closed again.
const FEW_OPEN: usize = 8;
/// Beyond this many, the one furthest ahead is.
const MOST_OPEN: usize = 64;
const UNTIL_RUNG: Duration = Duration::from_secs(3600);

pub struct ReaderConfig<'a> {
    pub node: &'a Node,
    pub settings: &'a JobSettings,
    pub source: Arc<dyn Source>,
    /// Whether the table ends.
    pub bounded: bool,
    pub time_use: TimeUse,
    /// Of all the source's readers.
    pub restored: &'a NodeState,
    pub index: u32,
    pub readers: u32,
    /// How many all the readers may keep busy.
    pub cores: usize,
    pub stop_after_rows: Option<u64>,
    pub bell: Arc<Bell>,
}

pub struct Reader {
    source: Arc<dyn Source>,
    /// What errors call it.
    name: String,
    bell: Arc<Bell>,
    splits: VecDeque<Cursor>,
    /// Whether each can be read through before the next.
    splits_end: bool,
    /// For a reader that takes new splits.
    finder: Option<Finder>,
    /// The splits that must not be found again.
    finished: HashSet<u64>,
    /// The last positions of the splits that have ended since the last barrier.
    ended: Vec<Split>,
    /// The highest watermark that those splits, and earlier ones, reached.
    passed: i64,
    next_order: u32,
    rejects: Rejects,
    /// Its share of them, by the size of its splits.
    cores: usize,
    computed: Option<Evaluator>,
    /// The column of event time, among all that it emits.
    event_time: Option<(usize, Vec<Field>)>,
    upserts: bool,
    clock: Option<Clock>,
    /// As last handed to the task.
    time: Time,
    throttle: Option<Throttle>,
    /// Its place among the readers that share the rate limit.
    sharing: Share,
    pace: Pace,
    /// When the last read began, and its rows.
    working: Option<(Instant, usize)>,
    /// When the task was last done with a batch.
    quiet_since: Instant,
    rows_read: u64,
    stop_after_rows: u64,
    /// The job needs no more rows than this.
    limit: u64,
    ready: VecDeque<Step>,
    over: bool,
    /// Whether the last read found every split waiting, and one of them for rows that are on their way.
    fetching: bool,
    noticed: Reading,
}

/// How watermarks are made, where someone uses them.
struct Clock {
    evaluator: Evaluator,
    exact: bool,
    interval: Duration,
    idle_timeout: Option<Duration>,
}

impl Reader {
    pub fn new(config: ReaderConfig<'_>, now: Instant) -> Result<Self> {
        let (settings, restored) = (config.settings, config.restored);
        let source = if let Operator::Source(source) = &config.node.operator { Some(source) } else { None };
        let watermark = source.and_then(|source| source.watermark.as_ref()).filter(|_| !settings.batch);
        let timed = watermark.is_some() && config.time_use != TimeUse::None;
        let discovery = config.source.discovery().filter(|_| restored.watermark != END_OF_TIME);
        let splits_end = discovery.map_or(config.bounded, |discovery| discovery.splits_end);
        // A reader that waits for its next file can neither hold time back nor let it go, unless it is the only one.
        let readers = if timed && splits_end && discovery.is_some() { 1 } else { config.readers };
        let (splits, busy) = deal::splits_of(&restored.splits, config.index, readers);
        let takers = if timed || discovery.is_none() { busy.max(1) } else { readers };
        let share = Share { index: config.index, takers };
        let finder = discovery
            .filter(|_| config.index < takers)
            .map(|discovery| Finder::start(config.source.clone(), discovery, restored, share, config.bell.clone()));
        let size = |splits: &[SplitState]| splits.iter().map(|split| split.size.max(1) as f64).sum::<f64>();
        let part =
            if restored.splits.is_empty() { 1.0 / f64::from(takers) } else { size(&splits) / size(&restored.splits) };
        let mut reader = Self {
            cores: (config.cores as f64 * part).round() as usize,
            name: name(config.node),
            splits: splits.into_iter().map(|state| Cursor::new(state, &config.bell)).collect(),
            source: config.source,
            bell: config.bell,
            splits_end,
            finder: finder.transpose()?,
            finished: restored.finished_splits.iter().copied().filter(|&id| share.has(id)).collect(),
            ended: Vec::new(),
            passed: START_OF_TIME,
            next_order: restored.splits.iter().map(|split| split.order.saturating_add(1)).max().unwrap_or(0),
            rejects: Rejects::default(),
            sharing: share,
            computed: None,
            event_time: None,
            upserts: source.is_some_and(|source| source.upserts),
            clock: None,
            time: Time { watermark: restored.watermark, idle: false },
            throttle: None,
            pace: Pace::new(BATCH_TIME, settings.batch_rows),
            working: None,
            quiet_since: now,
            rows_read: 0,
            stop_after_rows: config.stop_after_rows.unwrap_or(u64::MAX),
            limit: u64::MAX,
            ready: VecDeque::new(),
            over: false,
            fetching: false,
            noticed: Reading::default(),
        };
        reader.limit_rate(f64::INFINITY, now);
        if let Some(source) = source {
            reader.rejects = Rejects::new(source, &settings.environment)?;
            reader.limit = source.limit.unwrap_or(u64::MAX);
            if !source.computed.is_empty() {
                reader.computed = Some(Evaluator::new(&source.computed, &settings.environment)?);
            }
            if let Some(watermark) = watermark {
                reader.event_time = Some((watermark.time, config.node.schema.clone()));
                if timed {
                    reader.clock = Some(Clock {
                        evaluator: Evaluator::new(std::slice::from_ref(&watermark.expr), &settings.environment)?,
                        exact: config.time_use == TimeUse::Exact,
                        interval: settings.watermark_interval,
                        idle_timeout: watermark.idle_timeout,
                    });
                }
            }
        }
        if reader.splits.is_empty() && reader.finder.is_none() {
            reader.conclude(Step::Ended);
        } else {
            reader.ready.push_back(Step::Time(reader.time));
            if reader.finder.is_none() {
                reader.merge_time();
            }
        }
        Ok(reader)
    }

    fn limit_rate(&mut self, limit: f64, now: Instant) {
        let rate = self.source.rate_limit().map_or(limit, |own| own.min(limit));
        self.throttle = rate.is_finite().then(|| Throttle::new(rate, self.sharing.index, self.sharing.takers, now));
        self.noticed.clues.rate_limit = rate.is_finite().then(|| rate / f64::from(self.sharing.takers.max(1)));
    }

    /// Takes the splits that have been found. Says whether rows may be read yet.
    fn adopt(&mut self) -> Result<bool> {
        let Some(finder) = &mut self.finder else { return Ok(true) };
        let Some(found) = finder.take()? else { return Ok(finder.has_looked) };
        found.forgotten.iter().for_each(|id| _ = self.finished.remove(id));
        for split in found.new {
            self.splits.push_back(Cursor::new(unread(split, self.next_order), &self.bell));
            self.next_order = self.next_order.saturating_add(1);
        }
        self.merge_time();
        // A barrier may have been waiting for this.
        self.bell.ring(Reason::Input);
        Ok(true)
    }

    fn reject(&mut self, records: Vec<BadRecord>) -> Result<()> {
        self.ready.extend(self.rejects.take(records)?.map(Step::DeadLetters));
        Ok(())
    }

    fn finish(&mut self, index: usize) {
        if let Some(cursor) = self.splits.remove(index) {
            self.passed = self.passed.max(cursor.state.highest.min(END_OF_TIME - 1));
            if self.finder.is_some() && self.splits_end {
                self.finished.insert(discover::hash(&cursor.state.id));
            }
            self.ended.push(split(cursor.saved()));
        }
        if self.splits.is_empty() && self.finder.is_none() { self.conclude(Step::Ended) } else { self.merge_time() }
    }

    fn conclude(&mut self, step: Step) {
        self.over = true;
        self.ready.push_back(step);
    }

    /// Reads once, or says how long there is nothing to read.
    fn read(&mut self, now: Instant) -> Result<Option<Instant>> {
        if self.rows_read >= self.limit {
            self.splits.clear();
            self.conclude(Step::Ended);
            return Ok(None);
        }
        let allowed = self.stop_after_rows.saturating_sub(self.rows_read);
        if allowed == 0 {
            self.conclude(Step::Paused);
            return Ok(None);
        }
        if !self.adopt()? {
            return Ok(Some(now + UNTIL_RUNG));
        } else if self.splits.is_empty() {
            return Ok(Some(self.await_splits(now)));
        }
        let mut rows = self.pace.rows().min(usize::try_from(allowed).unwrap_or(usize::MAX));
        match self.throttle.as_mut().map(|throttle| throttle.allowance(now, rows)) {
            Some(Err(until)) => return Ok(Some(self.wait_for_throttle(now, until))),
            Some(Ok(allowance)) => rows = allowance,
            None => {}
        }
        let Some(index) = self.choose(now) else {
            self.fetching = self.splits.iter().any(Cursor::is_fetching);
            return Ok(self.splits.iter().filter_map(|cursor| cursor.waiting).map(|(_, until)| until).min());
        };
        let probe = self.clock.is_some() && self.splits.len() > 1 && self.splits[index].state.highest == START_OF_TIME;
        let opened = self.splits[index].reader.is_none();
        let reader = self.splits[index].open(self.source.as_ref(), self.cores)?;
        let read = reader.read(if probe { rows.min(PROBE_ROWS) } else { rows })?;
        let bad = reader.take_bad_records();
        self.reject(bad)?;
        let cursor = &mut self.splits[index];
        match read {
            Read::Batch(batch) => {
                (cursor.waiting, cursor.idle) = (None, false);
                self.rows_read += batch.len() as u64;
                self.working = Some((now, batch.len()));
                self.throttle.iter_mut().for_each(|throttle| throttle.spend(batch.len()));
                self.hand_over(index, batch)?;
                if !self.splits_end {
                    self.splits.rotate_left(index + 1);
                } else if opened {
                    self.limit_open(index, probe);
                }
            }
            Read::Wait(pause) => self.starve(index, now, pause),
            Read::Busy(pause) => cursor.waiting = Some((now + pause, now + pause)),
            Read::End => self.finish(index),
        }
        Ok(None)
    }

    /// The split furthest behind, or without watermarks the first, of those that may have rows.
    fn choose(&self, now: Instant) -> Option<usize> {
        let mut due = self.splits.iter().enumerate().filter(|(_, cursor)| cursor.is_due(now));
        let chosen = if self.clock.is_some() { due.min_by_key(|(_, cursor)| cursor.state.highest) } else { due.next() };
        chosen.map(|(index, _)| index)
    }

    fn limit_open(&mut self, opened: usize, probe: bool) {
        let open = self.splits.iter().filter(|cursor| cursor.reader.is_some()).count();
        if probe && open > FEW_OPEN {
            self.splits[opened].close();
        } else if open > MOST_OPEN {
            let others = self.splits.iter_mut().enumerate().filter(|(index, _)| *index != opened);
            let others = others.map(|(_, cursor)| cursor).filter(|cursor| cursor.reader.is_some());
            others.max_by_key(|cursor| cursor.state.highest).into_iter().for_each(Cursor::close);
        }
    }
}

impl Input for Reader {
    fn next(&mut self, now: Instant, _preferred: Option<usize>) -> Result<Step> {
        loop {
            // The splits' positions are past these steps, so no barrier may come before them.
            if let Some(step) = self.ready.pop_front() {
                return Ok(step);
            }
            if let Some((since, rows)) = self.working.take() {
                self.pace.observe(rows, now - since);
                self.quiet_since = now;
            }
            // A checkpoint tells the coordinator that the job has started well, which a source must first prove.
            let is_proven = self.over || self.finder.as_ref().is_none_or(|finder| finder.has_looked);
            if let Some(barrier) = is_proven.then(|| self.bell.take_barrier()).flatten() {
                self.over |= barrier.stop;
                return Ok(Step::Barrier(barrier));
            }
            if let Some(limit) = self.bell.take_rate_limit() {
                self.limit_rate(limit, now);
            }
            self.fetching = false;
            let until = if self.over { None } else { self.read(now).map_err(|error| error.context(&self.name))? };
            if self.ready.is_empty() && (self.over || until.is_some()) {
                return Ok(Step::Wait { flush: true, until });
            }
        }
    }

    fn save(&self, node: &mut NodeState) {
        node.splits = self.splits.iter().map(Cursor::saved).collect();
        node.finished_splits = self.finished.iter().copied().collect();
        (node.rows_read, node.bad_records) = (self.rows_read, self.rejects.count);
    }

    fn positions(&mut self) -> Option<(Arc<dyn Source>, Vec<Split>)> {
        let open = self.splits.iter().map(|cursor| split(cursor.saved()));
        Some((self.source.clone(), self.ended.drain(..).chain(open).collect()))
    }

    fn report(&self, progress: &mut TaskProgress) {
        (progress.rows_read, progress.bad_records) = (self.rows_read, self.rejects.count);
        progress.left = Some(self.splits.iter().map(Cursor::left).sum());
        progress.lag = self.splits.iter().filter_map(Cursor::lag).reduce(u64::saturating_add);
    }

    fn measure(&self, task: &mut TaskMeasures, now: Instant) {
        let timed = self.clock.is_some();
        let active = self.splits.iter().filter(|cursor| timed && !cursor.idle);
        let lagging = self.splits.iter().filter(|cursor| cursor.lag().is_some());
        task.nodes[0].bad_records = self.rejects.count;
        task.clues.get_or_insert_default().reader = Some(self.noticed.clues.clone());
        task.reader = Some(ReaderMeasures {
            timed,
            idle: self.time.idle,
            holding: active.min_by_key(|cursor| cursor.state.watermark).map(|cursor| cursor.measure(now)),
            splits: lagging.map(|cursor| cursor.measure(now)).collect(),
        });
    }

    fn is_fetching(&self) -> bool {
        self.fetching
    }
}

#[cfg(test)]
mod tests;
