//! Drives one operator as a task would, on rows of nullable `BIGINT`s, and folds what it emits into a table.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use freshet_data::{ChangeBatch, ChangeKind, Field, KeyGroups, Layout, Result, Scalar, TypeKind};
use freshet_expr::{Environment, Expr};
use freshet_plan::{self as plan, Exchange, Fingerprint, Input, JobGraph, JobSettings, Node};
use freshet_state::{MemoryBudget, StateConfig, TaskState};
use object_store::memory::InMemory;

use crate::{Context, Counters, END_OF_TIME, Operator, START_OF_TIME};

pub(crate) type Row = Vec<Option<i64>>;
pub(crate) type Change = (ChangeKind, Row);

pub(crate) fn row<const N: usize>(values: [i64; N]) -> Row {
    values.map(Some).into()
}

pub(crate) fn int(column: usize) -> Expr {
    Expr::column(column, TypeKind::BigInt.nullable())
}

pub(crate) fn batch(width: usize, changes: &[Change]) -> ChangeBatch {
    let column = |index: usize| {
        let values: Vec<_> = changes.iter().map(|(_, row)| row[index].map_or(Scalar::Null, Scalar::Int)).collect();
        Scalar::column(&Layout::Int, &values).unwrap()
    };
    ChangeBatch::new((0..width).map(column).collect(), changes.iter().map(|change| change.0).collect())
}

pub(crate) fn changes(batch: &ChangeBatch) -> Vec<Change> {
    let value = |column, row| if let Scalar::Int(value) = Scalar::at(column, row) { Some(value) } else { None };
    (0..batch.len())
        .map(|row| (batch.kind(row), batch.columns().iter().map(|column| value(column, row)).collect()))
        .collect()
}

/// A few random changes to `table`: inserts of `make`'s rows and, if `updating`, deletes and updates of one column.
pub(crate) fn mutate(
    table: &mut Vec<Row>,
    updating: bool,
    rng: &mut Rng,
    make: impl Fn(&mut Rng) -> Row,
) -> Vec<Change> {
    let mut changes = Vec::new();
    for _ in 0..rng.usize(1..8) {
        let (mut new, choice) = (make(rng), if updating && !table.is_empty() { rng.u8(..5) } else { 0 });
        if choice < 2 {
            changes.push((ChangeKind::Insert, new.clone()));
            table.push(new);
            continue;
        }
        let old = table.remove(rng.usize(..table.len()));
        if choice < 4 {
            changes.push((ChangeKind::Delete, old));
            continue;
        }
        let changed = rng.usize(..new.len());
        (0..new.len()).filter(|&column| column != changed).for_each(|column| new[column] = old[column]);
        changes.extend([(ChangeKind::UpdateBefore, old), (ChangeKind::UpdateAfter, new.clone())]);
        table.push(new);
    }
    changes
}

/// A number below `limit`, or now and then NULL.
pub(crate) fn maybe(rng: &mut Rng, limit: i64) -> Option<i64> {
    (rng.u8(..8) > 0).then(|| rng.i64(0..limit))
}

/// A graph whose last node is `operator`. Each input is a width, and whether it updates.
pub(crate) fn graph(operator: plan::Operator, inputs: &[(usize, bool)]) -> JobGraph {
    let node = |operator, inputs, (width, updating): (usize, bool)| {
        let schema = vec![Field::new("n", TypeKind::BigInt.nullable()); width];
        Node {
            fingerprint: Fingerprint(0),
            operator,
            inputs,
            schema,
            updating,
            has_no_strays: !updating,
            upsert_keys: Vec::new(),
            heritage: Default::default(),
        }
    };
    let mut nodes: Vec<_> = inputs.iter().map(|&input| node(plan::Operator::Union, Vec::new(), input)).collect();
    let edges = (0..inputs.len()).map(|node| Input { node, exchange: Exchange::Forward, ttl: None }).collect();
    nodes.push(node(operator, edges, (0, true)));
    let settings = JobSettings {
        name: None,
        batch: false,
        parallelism: None,
        worker_labels: Default::default(),
        checkpoint_interval: Duration::ZERO,
        retained_checkpoints: 1,
        watermark_interval: Duration::ZERO,
        batch_rows: ChangeBatch::TARGET_ROWS,
        environment: Environment::in_zone("UTC"),
        placements: Default::default(),
        preview: false,
    };
    JobGraph { settings, nodes, chains: Vec::new(), unshared: None }
}

pub(crate) struct Harness {
    graph: JobGraph,
    runtime: tokio::runtime::Runtime,
    store: Arc<InMemory>,
    running: Option<(Box<dyn Operator>, TaskState)>,
    dir: tempfile::TempDir,
    ended: Vec<usize>,
    table: BTreeMap<Row, usize>,
    pub(crate) watermark: i64,
    pub(crate) output_watermark: i64,
    pub(crate) now: i64,
    pub(crate) counters: Counters,
    /// Everything emitted.
    pub(crate) emitted: Vec<ChangeBatch>,
}

impl Harness {
    pub(crate) fn new(graph: JobGraph) -> Self {
        let mut harness = Self {
            graph,
            runtime: tokio::runtime::Builder::new_current_thread().build().unwrap(),
            store: Arc::default(),
            running: None,
            dir: tempfile::tempdir().unwrap(),
            ended: Vec::new(),
            table: BTreeMap::new(),
            watermark: START_OF_TIME,
            output_watermark: START_OF_TIME,
            now: 0,
            counters: Counters::default(),
            emitted: Vec::new(),
        };
        harness.open(Vec::new());
        harness
    }

    fn open(&mut self, restore: Vec<plan::proto::StateSnapshot>) {
        let (dir, store, runtime) = (self.dir.path().into(), self.store.clone(), self.runtime.handle().clone());
        let (budget, key_groups) = (MemoryBudget::new(1 << 30), KeyGroups::ALL);
        let config = StateConfig { dir, budget, store, runtime, key_groups, operators: vec![0], restore };
        let state = TaskState::open(config).unwrap();
        state.operator(0).set_now(self.now);
        self.running =
            Some((crate::build(&self.graph, self.graph.nodes.len() - 1, &state.operator(0)).unwrap(), state));
    }

    /// Makes one call, and checks that it keeps updates whole and only retracts rows that it has sent.
    pub(crate) fn call<R>(&mut self, call: impl FnOnce(&mut dyn Operator, &mut Context<'_>) -> Result<R>) -> Result<R> {
        let (operator, state) = self.running.as_mut().unwrap();
        state.operator(0).set_now(self.now);
        let output = &mut |batch: ChangeBatch| {
            for (index, (kind, row)) in changes(&batch).into_iter().enumerate() {
                let follows_before = index > 0 && batch.kind(index - 1) == ChangeKind::UpdateBefore;
                assert_eq!(kind == ChangeKind::UpdateAfter, follows_before, "an update is parted");
                let copies = self.table.entry(row.clone()).or_default();
                *copies =
                    copies.checked_add_signed(kind.weight() as isize).unwrap_or_else(|| panic!("{row:?} was not sent"));
            }
            self.emitted.push(batch);
            Ok(())
        };
        call(
            operator.as_mut(),
            &mut Context { watermark: self.watermark, now: self.now, counters: &mut self.counters, output },
        )
    }

    pub(crate) fn feed(&mut self, input: usize, changes: &[Change]) {
        self.feed_batch(input, batch(self.graph.nodes[input].schema.len(), changes));
    }

    pub(crate) fn feed_batch(&mut self, input: usize, batch: ChangeBatch) {
        self.call(|operator, cx| operator.process(input, batch, cx)).unwrap();
    }

    /// As on a quiet stream, where no operator puts its work off.
    pub(crate) fn advance(&mut self, watermark: i64) {
        self.advance_under_backlog(watermark);
        if self.running.as_ref().unwrap().0.flushed_watermark().is_some() {
            self.flush();
        }
    }

    pub(crate) fn advance_under_backlog(&mut self, watermark: i64) {
        if watermark > self.watermark {
            let output = self.call(|operator, cx| operator.advance(watermark, cx)).unwrap();
            (self.watermark, self.output_watermark) = (watermark, output.max(self.output_watermark));
        }
    }

    /// Sets the clock, and wakes the operator if it is due.
    pub(crate) fn tick(&mut self, now: i64) {
        self.now = now;
        let is_due = |operator: &dyn Operator| operator.next_wake().is_some_and(|time| time <= now);
        self.call(|operator, cx| if is_due(operator) { operator.wake(cx) } else { Ok(()) }).unwrap();
    }

    pub(crate) fn flush(&mut self) {
        self.call(|operator, cx| operator.flush(cx)).unwrap();
        let flushed = self.running.as_ref().unwrap().0.flushed_watermark();
        self.output_watermark = self.output_watermark.max(flushed.unwrap_or(START_OF_TIME));
    }

    pub(crate) fn end_input(&mut self, input: usize) {
        self.ended.push(input);
        self.call(|operator, cx| operator.end_input(input, cx)).unwrap();
    }

    /// Takes a checkpoint, and goes on with a new operator restored from it.
    pub(crate) fn restore(&mut self) {
        self.flush();
        let snapshot = self.runtime.block_on(self.running.as_ref().unwrap().1.snapshot("").unwrap()).unwrap();
        self.open(vec![snapshot]);
        std::mem::take(&mut self.ended).into_iter().for_each(|input| self.end_input(input));
    }

    /// Perhaps flushes, evicts or restores.
    pub(crate) fn disturb(&mut self, rng: &mut Rng) {
        match rng.u8(..60) {
            0 => self.restore(),
            1 => {
                self.flush();
                self.running.as_ref().unwrap().1.operator(0).evict().unwrap();
            }
            2..20 => self.flush(),
            _ => {}
        }
    }

    /// The table that the output folds to once flushed, sorted.
    pub(crate) fn rows(&mut self) -> Vec<Row> {
        self.flush();
        self.table.iter().flat_map(|(row, &copies)| std::iter::repeat_n(row.clone(), copies)).collect()
    }

    /// Ends time, and returns [`Harness::rows`].
    pub(crate) fn finish(&mut self) -> Vec<Row> {
        self.advance(END_OF_TIME);
        self.rows()
    }

    /// The changes emitted since the last call.
    pub(crate) fn take_changes(&mut self) -> Vec<Change> {
        self.emitted.drain(..).flat_map(|batch| changes(&batch)).collect()
    }
}

pub(crate) fn sorted(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort();
    rows
}
