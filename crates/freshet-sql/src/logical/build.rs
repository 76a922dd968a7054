//! The constructors of logical plans. Each works out the columns of its result, and refuses what is wrong in any mode.

use std::sync::Arc;
use std::time::Duration;

use freshet_data::{Error, Field, Result, Scalar, Span, SqlType, TypeKind};
use freshet_expr::calendar::DAY;
use freshet_expr::{Expr, ExprKind};
use freshet_plan::{AggregateCall, JoinKind, MatchRecognize, OverCall, SortKey, WindowShape};

use super::{LookupHint, Node, Plan, Rel, Scan, SetOperation, Subquery, WindowFunction, WindowKind, split_position};

impl Plan {
    /// Emits the declared columns.
    pub fn scan(scan: Scan, span: Span) -> Self {
        let fields = scan.columns.iter().map(|(name, expr)| Field::new(name, expr.ty.clone())).collect();
        Self::new(Rel::Scan(Arc::new(scan)), Vec::new(), fields, span)
    }

    /// Rows of expressions that have the types of `fields` and name no column. A `SELECT` without `FROM` reads one row
    /// of no columns.
    pub fn values(fields: Vec<Field>, rows: Vec<Vec<Expr>>, span: Span) -> Self {
        Self::new(Rel::Values(rows), Vec::new(), fields, span)
    }

    pub fn project(self, columns: Vec<(String, Expr)>, span: Span) -> Self {
        let (fields, exprs) = columns.into_iter().map(|(name, expr)| (Field::new(name, expr.ty.clone()), expr)).unzip();
        Self::new(Rel::Project(exprs), vec![self], fields, span)
    }

    pub fn filter(self, condition: Expr, span: Span) -> Self {
        let fields = self.fields().to_vec();
        Self::new(Rel::Filter(condition), vec![self], fields, span)
    }

    /// Emits the keys, then the calls' results. With no keys, it has one row even for empty input.
    pub fn aggregate(self, keys: Vec<usize>, calls: Vec<AggregateCall>, span: Span) -> Self {
        let mut fields: Vec<_> = keys.iter().map(|&key| self.fields()[key].clone()).collect();
        fields
            .extend(calls.iter().enumerate().map(|(index, call)| Field::new(format!("$agg{index}"), call.ty.clone())));
        Self::new(Rel::Aggregate { keys, calls }, vec![self], fields, span)
    }

    /// Aggregates by each of `sets`, which hold positions in `keys`. Emits the keys, NULL where the set lacks them; then
    /// an `INT`, the set's position in `sets`, from which `GROUPING` is worked out; then the calls' results.
    pub fn grouping_sets(self, keys: &[usize], sets: &[Vec<usize>], calls: Vec<AggregateCall>, span: Span) -> Self {
        let mut fields = self.fields().to_vec();
        let mut projections = vec![self.columns(); sets.len()];
        let mut expanded_keys = Vec::new();
        for (position, &key) in keys.iter().enumerate() {
            if sets.iter().all(|set| set.contains(&position)) {
                expanded_keys.push(key);
                continue;
            }
            let ty = fields[key].ty.with_nullable(true);
            for (set, projection) in sets.iter().zip(&mut projections) {
                let kind =
                    if set.contains(&position) { ExprKind::Column(key) } else { ExprKind::Literal(Scalar::Null) };
                projection.push(Expr { kind, ty: ty.clone() });
            }
            expanded_keys.push(fields.len());
            fields.push(Field::new(fields[key].name.clone(), ty));
        }
        for (number, projection) in (0..).zip(&mut projections) {
            projection.push(Expr::literal(Scalar::Int(number), TypeKind::Int.not_null()));
        }
        expanded_keys.push(fields.len());
        fields.push(Field::new("$set", TypeKind::Int.not_null()));
        Self::new(Rel::Expand(projections), vec![self], fields, span).aggregate(expanded_keys, calls, span)
    }

    /// Emits each row once for each of its windows, then `window_start`, `window_end` and `window_time`.
    pub fn window(self, window: WindowFunction, span: Span) -> Result<Self> {
        let time = &self.fields()[window.time];
        let window_time = match time.ty.kind {
            TypeKind::Timestamp(_) => TypeKind::Timestamp(3),
            TypeKind::TimestampLtz(_) => TypeKind::TimestampLtz(3),
            _ => {
                let message = format!("a window needs a timestamp, but column \"{}\" is {}", time.name, time.ty.kind);
                return Err(Error::invalid(message).at(span));
            }
        };
        check_lengths(&window.kind).map_err(|error| error.at(span))?;
        let mut fields = self.fields().to_vec();
        fields.push(Field::new("window_start", TypeKind::Timestamp(3).not_null()));
        fields.push(Field::new("window_end", TypeKind::Timestamp(3).not_null()));
        fields.push(Field::new("window_time", window_time.not_null()));
        Ok(Self::new(Rel::Window(window), vec![self], fields, span))
    }

    /// Emits each row, then the results of calls that share one `PARTITION BY` and `ORDER BY`.
    pub fn over(self, partition: Vec<usize>, order: Vec<SortKey>, calls: Vec<OverCall>, span: Span) -> Self {
        let mut fields = self.fields().to_vec();
        for call in &calls {
            let ty = match call {
                OverCall::Aggregate { call, .. } => call.ty.clone(),
                OverCall::RowNumber | OverCall::Rank | OverCall::DenseRank | OverCall::Ntile(_) => {
                    TypeKind::BigInt.not_null()
                }
                OverCall::PercentRank | OverCall::CumeDist => TypeKind::Double.not_null(),
                OverCall::Shift { value, .. } => fields[*value].ty.with_nullable(true),
            };
            fields.push(Field::new(format!("$over{}", fields.len()), ty));
        }
        Self::new(Rel::Over { partition, order, calls }, vec![self], fields, span)
    }

    /// Emits the left columns, then the right ones unless it is a semi or anti join. A padded side becomes nullable.
    pub fn join(self, right: Self, kind: JoinKind, condition: Expr, span: Span) -> Self {
        let fields = join_fields(&self, &right, kind);
        Self::new(Rel::Join { kind, condition }, vec![self, right], fields, span)
    }

    /// `JOIN right FOR SYSTEM_TIME AS OF time`, where `time` is a left column. Emits what [`Plan::join`] does.
    pub fn temporal_join(
        self,
        right: Self,
        kind: JoinKind,
        condition: Expr,
        time: usize,
        hint: LookupHint,
        span: Span,
    ) -> Result<Self> {
        if !matches!(kind, JoinKind::Inner | JoinKind::Left) {
            return Err(Error::invalid("a temporal join must be an inner or a left join").at(span));
        }
        let fields = join_fields(&self, &right, kind);
        Ok(Self::new(Rel::TemporalJoin { kind, condition, time, hint }, vec![self, right], fields, span))
    }

    /// Emits each row, then what [`Subquery`] says.
    pub fn apply(self, subquery: Self, kind: Subquery, span: Span) -> Result<Self> {
        let with = |ty: SqlType| [self.fields(), &[Field::new(format!("$subquery{}", self.width()), ty)]].concat();
        let fields = match &kind {
            Subquery::Scalar => match subquery.fields() {
                [field] => with(field.ty.with_nullable(true)),
                fields => {
                    let message = format!("a subquery used as a value must have one column, not {}", fields.len());
                    return Err(Error::invalid(message).at(span));
                }
            },
            Subquery::Exists => with(TypeKind::Boolean.not_null()),
            Subquery::Any(test) => with(test.ty.clone()),
            Subquery::Lateral { kind: kind @ (JoinKind::Inner | JoinKind::Left), .. } => {
                join_fields(&self, &subquery, *kind)
            }
            Subquery::Lateral { .. } => {
                return Err(Error::invalid("a lateral join must be an inner or a left join").at(span));
            }
        };
        Ok(Self::new(Rel::Apply(kind), vec![self, subquery], fields, span))
    }

    /// Takes inputs whose columns have been cast to the same types, but for nullability. Emits the left one's names.
    pub fn set_operation(self, right: Self, operation: SetOperation, all: bool, span: Span) -> Result<Self> {
        if self.width() != right.width() {
            let message = format!("the two queries have {} and {} columns", self.width(), right.width());
            return Err(Error::invalid(message).at(span));
        }
        crate::planner::set_operation(self, right, operation, all, span)
    }

    /// `UNION ALL` of at least one plan.
    pub fn union(inputs: Vec<Self>, span: Span) -> Self {
        let mut fields = inputs[0].fields().to_vec();
        for input in &inputs[1..] {
            fields.iter_mut().zip(input.fields()).for_each(|(field, other)| field.ty.nullable |= other.ty.nullable);
        }
        Self::new(Rel::Union, inputs, fields, span)
    }

    /// Emits each row once for each element of its column `collection`, followed by the element (a column for each field
    /// of a row, or a map's key and value), then by its place from 1 with `ordinality`. With `outer`, a row without
    /// elements is padded with NULLs.
    pub fn unnest(self, collection: usize, ordinality: bool, outer: bool, span: Span) -> Result<Self> {
        let mut added = match &self.fields()[collection].ty.kind {
            TypeKind::Array(element) | TypeKind::Multiset(element) => match &element.kind {
                TypeKind::Row(fields) => {
                    let nullable = |ty: &SqlType| ty.with_nullable(ty.nullable || element.nullable);
                    fields.iter().map(|field| Field::new(&field.name, nullable(&field.ty))).collect()
                }
                _ => vec![Field::new("EXPR$0", SqlType::clone(element))],
            },
            TypeKind::Map(key, value) => {
                vec![Field::new("KEY", SqlType::clone(key)), Field::new("VALUE", SqlType::clone(value))]
            }
            other => {
                return Err(Error::invalid(format!("UNNEST takes an array, a map or a multiset, not {other}")).at(span));
            }
        };
        if ordinality {
            added.push(Field::new("ORDINALITY", TypeKind::Int.not_null()));
        }
        let fields = self.fields().iter().cloned().chain(padded(&added, outer)).collect();
        Ok(Self::new(Rel::Unnest { collection, ordinality, outer }, vec![self], fields, span))
    }

    /// `ORDER BY`, `OFFSET` and `LIMIT`. The order may be empty.
    pub fn sort(self, order: Vec<SortKey>, offset: u64, limit: Option<u64>, span: Span) -> Self {
        let fields = self.fields().to_vec();
        Self::new(Rel::Sort { order, offset, limit }, vec![self], fields, span)
    }

    /// Emits the partition columns, then the measures under `names`.
    ///
    /// `pattern.time` is `Time::Event` of the first `ORDER BY` column, whichever kind of time that holds.
    /// `MATCH_PROCTIME()` is `PROCTIME()`.
    pub fn match_recognize(self, pattern: MatchRecognize, names: Vec<String>, span: Span) -> Self {
        let mut fields: Vec<_> = pattern.partition.iter().map(|&key| self.fields()[key].clone()).collect();
        fields.extend(
            names.into_iter().zip(&pattern.measures.exprs).map(|(name, expr)| Field::new(name, expr.ty.clone())),
        );
        Self::new(Rel::Match(Box::new(pattern)), vec![self], fields, span)
    }

    /// Puts a `STATE_TTL` hint on a join's left and right inputs, or on an aggregate's one input.
    #[must_use]
    pub fn with_ttl(self, ttl: [Option<Duration>; 2]) -> Self {
        if ttl == self.ttl() {
            return self;
        }
        let Node { rel, inputs, fields, span, reach, depth, .. } = &*self.0;
        let (rel, inputs, fields) = (rel.clone(), inputs.clone(), fields.clone());
        Self(Arc::new(Node { rel, inputs, fields, span: *span, ttl, reach: *reach, depth: *depth }))
    }

    /// This node doing something else to other inputs, which gives the same columns.
    #[must_use]
    pub(crate) fn rebuild(&self, rel: Rel, inputs: Vec<Self>) -> Self {
        Self::new(rel, inputs, self.fields().to_vec(), self.span()).with_ttl(self.ttl())
    }

    /// A node whose columns the caller has worked out.
    pub(crate) fn new(rel: Rel, inputs: Vec<Self>, fields: Vec<Field>, span: Span) -> Self {
        let mut reach = rel.exprs().into_iter().map(reach).max().unwrap_or(0);
        for (index, input) in inputs.iter().enumerate() {
            let bound_here = usize::from(index == 1 && matches!(rel, Rel::Apply(_)));
            reach = reach.max(input.0.reach.saturating_sub(bound_here));
        }
        let depth = 1 + inputs.iter().map(Self::depth).max().unwrap_or(0);
        Self(Arc::new(Node { rel, inputs, fields, span, ttl: [None; 2], reach, depth }))
    }
}

impl Rel {
    /// Its expressions over the columns of its inputs.
    pub fn exprs(&self) -> Vec<&Expr> {
        match self {
            Self::Values(rows) | Self::Expand(rows) => rows.iter().flatten().collect(),
            Self::Project(exprs) => exprs.iter().collect(),
            Self::Filter(condition)
            | Self::Join { condition, .. }
            | Self::TemporalJoin { condition, .. }
            | Self::Apply(Subquery::Any(condition) | Subquery::Lateral { condition, .. }) => vec![condition],
            Self::Match(pattern) => pattern.arguments.iter().collect(),
            _ => Vec::new(),
        }
    }

    /// Replaces each of [`Rel::exprs`].
    #[must_use]
    pub fn map_exprs(&self, map: &dyn Fn(&Expr) -> Expr) -> Self {
        let mut rel = self.clone();
        let exprs = match &mut rel {
            Self::Values(rows) | Self::Expand(rows) => rows.iter_mut().flatten().collect(),
            Self::Project(exprs) => exprs.iter_mut().collect(),
            Self::Filter(condition)
            | Self::Join { condition, .. }
            | Self::TemporalJoin { condition, .. }
            | Self::Apply(Subquery::Any(condition) | Subquery::Lateral { condition, .. }) => vec![condition],
            Self::Match(pattern) => pattern.arguments.iter_mut().collect(),
            _ => Vec::new(),
        };
        exprs.into_iter().for_each(|expr| *expr = map(expr));
        rel
    }
}

fn reach(expr: &Expr) -> usize {
    match &expr.kind {
        ExprKind::Column(position) => split_position(*position).0,
        ExprKind::Literal(_) => 0,
        ExprKind::Call { args, .. } => args.iter().map(reach).max().unwrap_or(0),
    }
}

fn padded(fields: &[Field], padded: bool) -> impl Iterator<Item = Field> {
    fields.iter().map(move |field| Field::new(&field.name, field.ty.with_nullable(field.ty.nullable || padded)))
}

fn join_fields(left: &Plan, right: &Plan, kind: JoinKind) -> Vec<Field> {
    if matches!(kind, JoinKind::Semi | JoinKind::Anti) {
        return left.fields().to_vec();
    }
    padded(left.fields(), kind.keeps_unmatched(1)).chain(padded(right.fields(), kind.keeps_unmatched(0))).collect()
}

const MAX_WINDOWS_PER_ROW: i64 = 1_000_000;

fn check_lengths(kind: &WindowKind) -> Result<()> {
    let (shape, months) = match *kind {
        WindowKind::Fixed { shape, months, .. } => (shape, months),
        WindowKind::Anchored { shape, .. } => (shape, None),
        WindowKind::Session { gap, .. } => (WindowShape::Tumble { size: gap }, None),
    };
    if shape.step() <= 0 || shape.size() <= 0 {
        return Err(Error::invalid("a window's lengths must be greater than zero"));
    }
    let unit = if months.is_some_and(|months| !months.step) { 31 * DAY } else { 1 };
    let windows = shape.size().saturating_mul(unit) / shape.step();
    if windows > MAX_WINDOWS_PER_ROW {
        let message = format!("a row would be in {windows} windows, and the limit is {MAX_WINDOWS_PER_ROW}");
        return Err(Error::invalid(message).with_hint("the slide or step comes before the size; make it longer"));
    }
    let WindowShape::Cumulate { step, size } = shape else { return Ok(()) };
    let name = if matches!(kind, WindowKind::Anchored { .. }) { "ANCHORED" } else { "CUMULATE" };
    let unit = if months.is_some() { "months" } else { "ms" };
    match months {
        Some(months) if !months.step && DAY % step != 0 => {
            Err(Error::invalid(format!("months differ in length, so a day must be a multiple of the step, {step} ms")))
        }
        _ if months.is_none_or(|months| months.step) && size % step != 0 => {
            Err(Error::invalid(format!("{name}'s size, {size} {unit}, must be a multiple of its step, {step} {unit}")))
        }
        _ => Ok(()),
    }
}
