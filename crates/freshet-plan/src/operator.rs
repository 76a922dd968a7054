//! What each node of a job graph does. Columns are named by their position in the node's input.
//!
//! An operator with keys is fed by a hash exchange on exactly those keys, in that order, or is chained to a node whose
//! output is already divided that way. With no keys it runs as one task.

use std::collections::BTreeMap;
use std::time::Duration;

use freshet_expr::Expr;
use serde::{Deserialize, Serialize};

use crate::{
    Aggregate, Anchor, BadRecords, Deduplicate, FiringAggregate, IntervalJoin, Join, LookupJoin, MarkDistinct,
    MarkLate, MatchRecognize, Matching, Over, Phase, Session, Sort, Table, TableColumn, TemporalJoin, TopN,
    WindowAssign,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operator {
    Source(Source),
    /// Constant rows, from one task. Each is a list of expressions without columns.
    Values(Vec<Vec<Expr>>),
    Calc(Calc),
    /// All rows of all inputs.
    Union,
    /// Each row once for every list of projections: the first step of grouping sets.
    Expand(Vec<Vec<Expr>>),
    Unnest(Unnest),
    /// Each row as many times as its last column says, without that column.
    Replicate,
    Aggregate(Aggregate),
    MarkDistinct(MarkDistinct),
    FiringAggregate(FiringAggregate),
    MarkLate(MarkLate),
    Anchor(Anchor),
    WindowAssign(WindowAssign),
    Session(Session),
    Over(Over),
    /// An `OVER` in order of time whose calls are all `LEAD`. Emits each row in its turn, and updates it as later ones come.
    Lead(Over),
    Join(Join),
    IntervalJoin(IntervalJoin),
    TemporalJoin(TemporalJoin),
    LookupJoin(Box<LookupJoin>),
    TopN(TopN),
    Deduplicate(Deduplicate),
    Sort(Sort),
    MatchRecognize(MatchRecognize),
    /// Turns upserts and deletes by key into changes that carry whole old rows, and drops repeats.
    Normalize {
        keys: Vec<usize>,
    },
    /// Stands before an upsert sink whose key is not an upsert key of its input. Keeps all live rows of each key, and
    /// emits changes to the latest.
    Materialize {
        keys: Vec<usize>,
    },
    Sink(Sink),
}

impl Operator {
    /// The columns by which it needs one input divided, in the order in which it stores them. No columns ask for one task.
    pub fn keys(&self, side: usize) -> Option<Vec<usize>> {
        Some(match self {
            Self::Aggregate(aggregate) if aggregate.phase != Phase::Local => aggregate.keys.clone(),
            Self::MarkDistinct(mark) => mark.divided_by(),
            Self::Session(session) => session.partition.clone(),
            Self::FiringAggregate(aggregate) => aggregate.keys.clone(),
            Self::MarkLate(mark) => mark.keys.clone(),
            Self::Anchor(anchor) => anchor.partition.clone(),
            Self::Over(over) | Self::Lead(over) => over.partition.clone(),
            Self::TopN(top) => top.partition.clone(),
            Self::Deduplicate(deduplicate) => deduplicate.keys.clone(),
            Self::MatchRecognize(pattern) => pattern.partition.clone(),
            Self::Normalize { keys } | Self::Materialize { keys } => keys.clone(),
            Self::LookupJoin(join) => join.partition.clone()?,
            Self::Sort(_) | Self::Sink(Sink::Client) => Vec::new(),
            Self::Sink(Sink::Table(table)) if table.is_gauges() => Vec::new(),
            Self::Join(join) => join.matching.key_columns(side),
            Self::IntervalJoin(join) => join.matching.key_columns(side),
            Self::TemporalJoin(join) => join.matching.key_columns(side),
            Self::Source(_)
            | Self::Values(_)
            | Self::Calc(_)
            | Self::Union
            | Self::Expand(_)
            | Self::Unnest(_)
            | Self::Replicate
            | Self::Aggregate(_)
            | Self::WindowAssign(_)
            | Self::Sink(Sink::Table(_)) => return None,
        })
    }

    /// What a join of any kind matches.
    pub fn matching(&self) -> Option<&Matching> {
        match self {
            Self::Join(join) => Some(&join.matching),
            Self::IntervalJoin(join) => Some(&join.matching),
            Self::TemporalJoin(join) => Some(&join.matching),
            _ => None,
        }
    }

    pub fn matching_mut(&mut self) -> Option<&mut Matching> {
        match self {
            Self::Join(join) => Some(&mut join.matching),
            Self::IntervalJoin(join) => Some(&mut join.matching),
            Self::TemporalJoin(join) => Some(&mut join.matching),
            _ => None,
        }
    }

    /// Whether it has state that time alone does not clear.
    pub fn can_expire(&self) -> bool {
        match self {
            Self::Aggregate(aggregate) => aggregate.window.is_none() && aggregate.phase != Phase::Local,
            Self::Join(join) => join.windows.is_none(),
            Self::TopN(top) => top.window.is_none() && !top.order.is_empty(),
            Self::Over(_) | Self::Lead(_) | Self::Deduplicate(_) | Self::TemporalJoin(_) => true,
            Self::Normalize { .. } | Self::Materialize { .. } => true,
            Self::LookupJoin(join) => join.remembers,
            _ => false,
        }
    }
}

/// Emits `columns`, then `computed`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub table: Table,
    pub columns: Vec<TableColumn>,
    /// Over `columns`. Holds what the watermark needs, so that it is worked out once.
    pub computed: Vec<Expr>,
    pub watermark: Option<Watermark>,
    /// The job needs no more rows than this, so a reader that has given as many ends.
    pub limit: Option<u64>,
    /// Conditions over `columns` that every reader of this node applies, so rows that fail one need not be read.
    pub filters: Vec<Expr>,
    pub bad_records: BadRecords,
    /// Whether the table ends.
    pub bounded: bool,
    /// Whether only the key of a retraction counts, so that it needs no event time.
    #[serde(default)]
    pub upserts: bool,
    pub standby: Option<Standby>,
}

/// Another place from which the same rows can be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standby {
    /// They take the place of the table's.
    pub options: BTreeMap<String, String>,
    /// Whether a position in one is good in the other. Otherwise each starts where its own options say.
    pub same_positions: bool,
    /// Whether the script asks for it. If it does not say, a job stays with what it last read.
    pub chosen: Option<bool>,
}

impl Source {
    pub fn dead_letters(&self) -> Option<&Table> {
        if let BadRecords::Keep(table) = &self.bad_records { Some(table) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watermark {
    /// The source's output column that holds event time, in milliseconds. A NULL in it makes a bad record.
    pub time: usize,
    /// Over the source's output; gives milliseconds.
    pub expr: Expr,
    pub idle_timeout: Option<Duration>,
}

/// Filters, then projects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calc {
    pub filter: Option<Expr>,
    pub projections: Vec<Expr>,
}

/// Emits the `keep` columns; then an element, as one column or, for rows and map entries, one for each field; then its
/// place from 1, with `ordinality`. A multiset's element is repeated by its count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unnest {
    pub collection: usize,
    pub keep: Vec<usize>,
    pub ordinality: bool,
    /// Whether a row with no elements is padded with NULLs, and not dropped.
    pub outer: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sink {
    /// The input has the table's physical columns, in their types.
    Table(Table),
    /// The result of a `SELECT`, for whoever runs the job. It runs as one task.
    Client,
}
