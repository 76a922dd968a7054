use freshet_connectors::{Discovery, RowOrder, SplitReader};
use freshet_data::{ChangeBatch, Field, TypeKind, column};
use freshet_expr::Expr;
use freshet_plan::proto::Barrier;
use freshet_plan::{Fingerprint, Table, TableColumn, Watermark};
use parking_lot::Mutex;

use super::*;
use crate::worker::tests::settings;

const INTERVAL: i64 = 200;
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// Splits of event times, to which a test may add. A row's watermark is its time.
#[derive(Clone)]
struct Log {
    splits: Arc<Mutex<Vec<Vec<i64>>>>,
    bounded: bool,
    rate: Option<f64>,
    grows: bool,
}

struct LogReader {
    log: Log,
    split: usize,
    next: usize,
}

impl Source for Log {
    fn splits(&self, _parallelism: u32, _order: RowOrder) -> Result<Vec<Split>> {
        Ok((0..self.splits.lock().len())
            .map(|id| Split { id: id.to_string(), size: 1, position: Vec::new() })
            .collect())
    }

    fn discovery(&self) -> Option<Discovery> {
        self.grows.then_some(Discovery { interval: Some(Duration::from_millis(1)), splits_end: self.bounded })
    }

    fn discover(&self, is_new: &mut dyn FnMut(&str) -> bool) -> Result<Vec<Split>> {
        Ok(self.splits(1, RowOrder::Matters)?.into_iter().filter(|split| is_new(&split.id)).collect())
    }

    fn open(&self, split: &Split) -> Result<Box<dyn SplitReader>> {
        Ok(Box::new(LogReader { log: self.clone(), split: split.id.parse().unwrap(), next: split.position.len() }))
    }

    fn rate_limit(&self) -> Option<f64> {
        self.rate
    }
}

impl SplitReader for LogReader {
    fn read(&mut self, max_rows: usize) -> Result<Read> {
        let times: Vec<_> = self.log.splits.lock()[self.split].iter().copied().skip(self.next).take(max_rows).collect();
        self.next += times.len();
        Ok(match times.len() {
            0 if self.log.bounded => Read::End,
            0 => Read::Wait(Duration::from_millis(50)),
            len => Read::Batch(ChangeBatch::inserts(vec![column::from_ints(times, None)], len)),
        })
    }

    fn position(&self) -> Vec<u8> {
        vec![0; self.next]
    }
}

/// A reader, what it has handed over, and a clock that only the test moves.
struct Rig {
    reader: Reader,
    now: Instant,
    time: Time,
    /// Each row's time, with the watermark that it saw.
    rows: Vec<(i64, i64)>,
}

impl Rig {
    fn new(log: &Log, time_use: TimeUse, batch_rows: usize) -> Self {
        Self::restore(log, time_use, batch_rows, &listed(log), 0, 1)
    }

    fn restore(
        log: &Log,
        time_use: TimeUse,
        batch_rows: usize,
        restored: &NodeState,
        index: u32,
        readers: u32,
    ) -> Self {
        let field = Field::new("t", TypeKind::Timestamp(3).not_null());
        let (columns, options) = (vec![field.clone()], Default::default());
        let source = freshet_plan::Source {
            table: Table { name: "log".into(), columns, primary_key: None, partition_keys: Vec::new(), options },
            columns: vec![TableColumn::Physical(0)],
            computed: Vec::new(),
            limit: None,
            filters: Vec::new(),
            bad_records: Default::default(),
            bounded: log.bounded,
            upserts: false,
            standby: None,
            watermark: Some(Watermark {
                time: 0,
                expr: Expr::column(0, field.ty.clone()),
                idle_timeout: Some(IDLE_TIMEOUT),
            }),
        };
        let node = Node {
            fingerprint: Fingerprint(0),
            operator: Operator::Source(source),
            inputs: Vec::new(),
            schema: vec![field],
            updating: false,
            has_no_strays: true,
            upsert_keys: Vec::new(),
            heritage: Default::default(),
        };
        let settings =
            JobSettings { watermark_interval: Duration::from_millis(INTERVAL as u64), ..settings(batch_rows) };
        let config = ReaderConfig {
            node: &node,
            settings: &settings,
            source: Arc::new(log.clone()),
            bounded: log.bounded,
            time_use,
            restored,
            index,
            readers,
            cores: 1,
            stop_after_rows: None,
            bell: Arc::default(),
        };
        let now = Instant::now();
        Self {
            reader: Reader::new(config, now).unwrap(),
            now,
            time: Time { watermark: START_OF_TIME, idle: false },
            rows: Vec::new(),
        }
    }

    /// Lets `period` pass, or the input end. The task takes `per_batch` over each batch.
    fn run(&mut self, period: Duration, per_batch: Duration) {
        let end = self.now + period;
        while self.now < end {
            match self.reader.next(self.now, None).unwrap() {
                Step::Batch { batch, .. } => {
                    assert!(!self.time.idle, "a reader says that it is active before it sends a row");
                    self.rows
                        .extend(column::ints(batch.column(0)).values().iter().map(|&time| (time, self.time.watermark)));
                    self.now += per_batch;
                }
                Step::Time(time) => self.time = time,
                Step::Wait { until, .. } => self.now = until.map_or(end, |until| until.min(end)),
                _ => return,
            }
        }
    }
}

fn listed(log: &Log) -> NodeState {
    let splits = log.splits(1, RowOrder::Matters).unwrap().into_iter().map(|split| unread(split, 0)).collect();
    NodeState { splits, watermark: START_OF_TIME, ..NodeState::default() }
}

fn log(splits: Vec<Vec<i64>>, bounded: bool) -> Log {
    Log { splits: Arc::new(splits.into()), bounded, rate: None, grows: false }
}

#[test]
fn rows_see_the_watermarks_of_a_row_at_a_time_reader_whatever_the_batch_size() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let times: Vec<i64> =
            (0..300).map(|row| row * 40 - random.i64(0..100) - i64::from(random.u8(..20) == 0) * 900).collect();
        let (mut published, mut expected) = (START_OF_TIME, Vec::new());
        for &time in &times {
            expected.push((time, published));
            published = if time.saturating_sub(published) > INTERVAL { time } else { published };
        }
        let late = |rows: &[(i64, i64)]| rows.iter().copied().filter(|(time, seen)| time <= seen).collect::<Vec<_>>();
        for batch_rows in [1, 7, 4096] {
            let [exact, lax] = [TimeUse::Exact, TimeUse::Lateness].map(|time_use| {
                let mut rig = Rig::new(&log(vec![times.clone()], true), time_use, batch_rows);
                rig.run(Duration::from_secs(1), Duration::ZERO);
                rig.rows
            });
            assert_eq!(exact, expected, "seed {seed}, batches of {batch_rows}");
            assert_eq!((lax.len(), late(&lax)), (times.len(), late(&expected)), "seed {seed}, batches of {batch_rows}");
        }
    }
}

#[test]
fn many_splits_in_any_order_lose_no_row_and_let_time_move() {
    let mut splits: Vec<Vec<i64>> =
        (0..100).map(|split| (0..40).map(|row| split * 1000 + row * 3000).collect()).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut splits);
    let mut rig = Rig::new(&log(splits.clone(), true), TimeUse::Lateness, 5);
    rig.run(Duration::from_secs(1), Duration::ZERO);
    assert!(rig.rows.iter().all(|(time, seen)| time >= seen), "an unread split holds the watermark back");
    assert!(
        rig.rows[600..].iter().all(|(time, seen)| time - seen < 120_000),
        "the split furthest behind is read first"
    );
    let (mut read, mut written): (Vec<_>, _) = (rig.rows.iter().map(|(time, _)| *time).collect(), splits.concat());
    read.sort_unstable();
    written.sort_unstable();
    assert_eq!(read, written);
}

#[test]
fn a_quiet_split_publishes_its_watermark_and_later_goes_idle() {
    let log = log(vec![vec![1000, 1100], vec![5000]], false);
    let mut rig = Rig::new(&log, TimeUse::Lateness, 4096);
    rig.run(Duration::from_millis(100), Duration::ZERO);
    assert_eq!(rig.time, Time { watermark: 1000, idle: false });
    rig.run(Duration::from_millis(200), Duration::ZERO);
    assert_eq!(rig.time, Time { watermark: 1100, idle: false });
    rig.run(IDLE_TIMEOUT, Duration::ZERO);
    assert_eq!(rig.time, Time { watermark: 5000, idle: true });
    log.splits.lock()[0].push(6000);
    rig.run(Duration::from_millis(100), Duration::ZERO);
    assert_eq!(rig.time, Time { watermark: 6000, idle: false });
}

#[test]
fn back_pressure_and_the_rate_limit_make_no_split_idle() {
    let splits: Vec<Vec<i64>> =
        [0, 1_000_000].iter().map(|start| (0..20).map(|row| start + row * 1000).collect()).collect();
    for (rate, per_batch) in [(None, 10 * IDLE_TIMEOUT), (Some(0.1), Duration::ZERO)] {
        let mut rig = Rig::new(&Log { rate, ..log(splits.clone(), false) }, TimeUse::Lateness, 1);
        for _ in 0..39 {
            rig.run(10 * IDLE_TIMEOUT, per_batch);
            assert!(!rig.time.idle, "at a rate of {rate:?}");
        }
        assert!(rig.rows.len() >= 39 && rig.rows.iter().all(|(time, seen)| time > seen), "{:?}", rig.rows);
    }
}

#[test]
fn splits_that_appear_are_read_once_through_restores_and_rescales() {
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let log = Log { grows: true, ..log(Vec::new(), seed % 2 == 0) };
        let time_use = if seed % 4 < 2 { TimeUse::None } else { TimeUse::Lateness };
        let (mut restored, mut read, mut written) = (listed(&log), Vec::new(), 0);
        for last in [false, false, false, true] {
            let readers = random.u32(1..4);
            let mut rigs: Vec<_> =
                (0..readers).map(|index| Rig::restore(&log, time_use, 2, &restored, index, readers)).collect();
            for _ in 0..random.usize(..5) {
                log.splits.lock().push((written..written + 5).collect());
                written += 5;
            }
            let goal = if last { written } else { random.i64(read.len() as i64..=written) } as usize;
            while read.len() < goal {
                let rig = &mut rigs[random.usize(..readers as usize)];
                rig.run(Duration::from_millis(60), Duration::from_millis(30));
                read.extend(rig.rows.drain(..).map(|(time, _)| time));
                std::thread::yield_now();
            }
            restored = NodeState { watermark: START_OF_TIME, ..NodeState::default() };
            for mut rig in rigs {
                rig.reader.bell.inject(Barrier::default());
                loop {
                    match rig.reader.next(rig.now, None).unwrap() {
                        Step::Batch { batch, .. } => read.extend(column::ints(batch.column(0)).values()),
                        Step::Barrier(_) => break,
                        _ => std::thread::yield_now(),
                    }
                }
                let mut part = NodeState::default();
                rig.reader.save(&mut part);
                restored.splits.extend(part.splits);
                restored.finished_splits.extend(part.finished_splits);
            }
        }
        read.sort_unstable();
        assert_eq!(read, Vec::from_iter(0..written), "seed {seed}");
    }
}

#[test]
fn a_watched_folder_holds_time_at_its_last_row_until_the_idle_timeout() {
    let log = Log { grows: true, ..log(vec![vec![1000, 1100], vec![2000, 2100]], true) };
    let mut rig = Rig::restore(&log, TimeUse::Lateness, 4096, &listed(&log), 0, 2);
    while !rig.reader.adopt().unwrap() {
        std::thread::yield_now();
    }
    rig.run(IDLE_TIMEOUT / 2, Duration::ZERO);
    assert_eq!((rig.rows.len(), rig.time), (4, Time { watermark: 2100, idle: false }));
    rig.run(IDLE_TIMEOUT, Duration::ZERO);
    assert_eq!(rig.time, Time { watermark: 2100, idle: true });
}
