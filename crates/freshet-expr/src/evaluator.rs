//! Works out expressions for batches of rows.
//!
//! The expressions become one graph in which equal parts are one node. A branch of `CASE`, `AND`, `OR` or `COALESCE` is
//! worked out under a mask of the rows that reach it; no column is filtered or copied for that. A value found under a
//! mask serves every narrower one, and is forgotten when the mask widens.

use std::time::{SystemTime, UNIX_EPOCH};

use arrow_array::{Array, BooleanArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use foldhash::HashMap;
use freshet_data::{ChangeBatch, Column, Error, Result, Scalar, SqlType, TypeKind, column};

use crate::function::{Body, Control, Function, Volatility};
use crate::functions::{self, membership};
use crate::kernel::{self, Args, Kernel};
use crate::{Environment, Expr, ExprKind, Sandbox, Zone};

type NodeId = usize;

struct Node {
    ty: SqlType,
    action: Action,
}

enum Action {
    Column(usize),
    Literal(Column),
    Call { function: &'static Function, args: Vec<NodeId>, types: Vec<SqlType> },
    Control(Control, Vec<NodeId>),
}

/// Expressions compiled once, to be worked out for many batches.
pub struct Evaluator {
    nodes: Vec<Node>,
    /// By node, for those that call a function.
    kernels: Vec<Option<Kernel>>,
    roots: Vec<NodeId>,
    zone: Zone,
    sandbox: Sandbox,
    reads_clock: bool,
    now: Option<i64>,
    watermark: i64,
}

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Column(usize),
    Literal(Scalar),
    Call(&'static str, Vec<NodeId>),
}

type Seen = HashMap<(Identity, SqlType), NodeId>;

impl Evaluator {
    pub fn new(exprs: &[Expr], environment: &Environment) -> Result<Self> {
        let zone = Zone::new(&environment.time_zone)?;
        Self::unfolded(
            &exprs.iter().map(|expr| expr.fold_in(&zone)).collect::<Vec<_>>(),
            zone,
            environment.sandbox.clone(),
        )
    }

    pub(crate) fn unfolded(exprs: &[Expr], zone: Zone, sandbox: Sandbox) -> Result<Self> {
        let (nodes, kernels, roots) = Default::default();
        let mut evaluator =
            Self { nodes, kernels, roots, zone, sandbox, reads_clock: false, now: None, watermark: i64::MIN };
        let mut seen = Seen::default();
        evaluator.roots = exprs.iter().map(|expr| evaluator.compile(expr, &mut seen)).collect::<Result<_>>()?;
        Ok(evaluator)
    }

    fn compile(&mut self, expr: &Expr, seen: &mut Seen) -> Result<NodeId> {
        if let Some([value, list @ ..]) = expr.args_of("IN") {
            return self.compile_membership(value, list, seen);
        }
        let mut args = Vec::with_capacity(expr.args().len());
        for arg in expr.args() {
            args.push(self.compile(arg, seen)?);
        }
        self.add(expr, args, seen)
    }

    fn compile_membership(&mut self, value: &Expr, list: &[Expr], seen: &mut Seen) -> Result<NodeId> {
        let (value_id, mut tests) = (self.compile(value, seen)?, Vec::new());
        for test in membership::tests(&value.ty, list) {
            let other = self.compile(&test.args()[1], seen)?;
            tests.push(self.add(&test, vec![value_id, other], seen)?);
        }
        match tests[..] {
            [only] => Ok(only),
            _ => self.add(&Expr::raw("OR", Vec::new(), TypeKind::Boolean.nullable()), tests, seen),
        }
    }

    /// `args` are the nodes of the expression's arguments.
    fn add(&mut self, expr: &Expr, args: Vec<NodeId>, seen: &mut Seen) -> Result<NodeId> {
        let identity = match &expr.kind {
            ExprKind::Column(index) => Identity::Column(*index),
            ExprKind::Literal(value) => Identity::Literal(value.clone()),
            ExprKind::Call { function, .. } => Identity::Call(functions::known(function)?.name, args.clone()),
        };
        let key = (identity, expr.ty.clone());
        if let Some(&id) = seen.get(&key) {
            return Ok(id);
        }
        let (mut kernel, mut volatility) = (None::<Kernel>, Volatility::None);
        let action = match &key.0 {
            Identity::Column(index) => Action::Column(*index),
            Identity::Literal(value) => Action::Literal(value.repeat(&expr.ty.layout(), 1)?),
            Identity::Call(name, _) => {
                let function = functions::known(name)?;
                volatility = function.volatility;
                match function.body {
                    Body::Plain(plain) => kernel = Some(Box::new(plain)),
                    Body::Prepared(prepare) => kernel = Some(prepare(expr.args())?),
                    Body::Rewritten => kernel = expr.as_user_call().map(|(user, _)| user.kernel(&self.sandbox)),
                    Body::Control(_) => {}
                }
                match function.body {
                    Body::Control(control) => Action::Control(control, args),
                    _ => Action::Call { function, args, types: expr.args().iter().map(|arg| arg.ty.clone()).collect() },
                }
            }
        };
        self.reads_clock |= volatility != Volatility::None;
        if volatility != Volatility::Row {
            seen.insert(key, self.nodes.len());
        }
        self.nodes.push(Node { ty: expr.ty.clone(), action });
        self.kernels.push(kernel);
        Ok(self.nodes.len() - 1)
    }

    /// What `CURRENT_WATERMARK` gives from now on, in milliseconds; `i64::MIN` while there is none.
    pub fn set_watermark(&mut self, watermark: i64) {
        self.watermark = watermark;
    }

    /// What `PROCTIME()`, `NOW()` and the like give from now on. Until it is set they read the system's clock.
    pub fn set_now(&mut self, now: i64) {
        self.now = Some(now);
    }

    /// One column for each expression.
    pub fn evaluate(&mut self, batch: &ChangeBatch) -> Result<Vec<Column>> {
        self.evaluate_columns(batch.columns(), batch.len())
    }

    pub fn evaluate_columns(&mut self, columns: &[Column], len: usize) -> Result<Vec<Column>> {
        if len == 0 {
            return Ok(self.roots.iter().map(|&root| column::nulls(&self.nodes[root].ty.layout(), 0)).collect());
        }
        let (mut run, roots) = self.start(columns, len);
        roots.iter().map(|&root| kernel::expand(&run.value(root)?, len)).collect()
    }

    /// The rows for which the one expression is true. Faster than `evaluate`, since NULL need not be told from false.
    pub fn select(&mut self, columns: &[Column], len: usize) -> Result<BooleanArray> {
        let (mut run, roots) = self.start(columns, len);
        Ok(BooleanArray::new(if len == 0 { BooleanBuffer::new_unset(0) } else { run.truths(roots[0])? }, None))
    }

    fn start<'a>(&'a mut self, input: &'a [Column], len: usize) -> (Run<'a>, &'a [NodeId]) {
        let system_time = || SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64);
        let run = Run {
            nodes: &self.nodes,
            kernels: &mut self.kernels,
            zone: &self.zone,
            now: if self.reads_clock { self.now.unwrap_or_else(system_time) } else { 0 },
            watermark: self.watermark,
            input,
            len,
            live: None,
            values: vec![None; self.nodes.len()],
            found: Vec::new(),
        };
        (run, &self.roots)
    }
}

/// The work on one batch.
struct Run<'a> {
    nodes: &'a [Node],
    kernels: &'a mut [Option<Kernel>],
    zone: &'a Zone,
    now: i64,
    watermark: i64,
    input: &'a [Column],
    len: usize,
    /// The rows that reach the node being worked out: never none, and `None` for all.
    live: Option<BooleanBuffer>,
    values: Vec<Option<Column>>,
    /// The nodes whose values were found under a mask, in order.
    found: Vec<NodeId>,
}

impl Run<'_> {
    fn value(&mut self, id: NodeId) -> Result<Column> {
        if let Some(value) = &self.values[id] {
            return Ok(value.clone());
        }
        let node = &self.nodes[id];
        let value = match &node.action {
            Action::Column(index) => return Ok(self.input[*index].clone()),
            Action::Literal(value) => return Ok(value.clone()),
            Action::Call { function, args, types } => {
                let mut columns = Vec::with_capacity(args.len());
                for &arg in args {
                    columns.push(self.value(arg)?);
                }
                self.call(id, function, &columns, types)?
            }
            Action::Control(control, args) => self.scoped(|run| match control {
                Control::And => run.connect(args, false),
                Control::Or => run.connect(args, true),
                Control::Case => run.case(args, &node.ty),
                Control::Coalesce => run.coalesce(args, &node.ty),
            })?,
        };
        self.values[id] = Some(value.clone());
        self.found.extend(self.live.is_some().then_some(id));
        Ok(value)
    }

    fn call(
        &mut self,
        id: NodeId,
        function: &'static Function,
        columns: &[Column],
        types: &[SqlType],
    ) -> Result<Column> {
        let constant = function.volatility != Volatility::Row && columns.iter().all(|column| column.len() == 1);
        let (len, live) = if constant { (1, None) } else { (self.len, self.live.as_ref()) };
        let (result, zone, now, watermark) = (&self.nodes[id].ty, self.zone, self.now, self.watermark);
        let kernel =
            self.kernels[id].as_mut().ok_or_else(|| Error::internal(format!("{} has no kernel", function.name)))?;
        let value = kernel(&Args { function, columns, types, result, len, live, zone, now, watermark })?;
        // Text is checked as it is written.
        if result.kind.is_nested() {
            let refusal = |why| Error::failed(format!("{}(...) failed: {why}", function.name));
            kernel::check_size(column::size(&value), value.len()).map_err(refusal)?;
        }
        Ok(value)
    }

    /// Lets `work` narrow the live rows, and puts them back.
    fn scoped<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (live, found) = (self.live.clone(), self.found.len());
        let result = work(self);
        self.found.drain(found..).for_each(|id| self.values[id] = None);
        self.live = live;
        result
    }

    fn live_among(&self, rows: BooleanBuffer) -> BooleanBuffer {
        self.live.as_ref().map(|live| live & &rows).unwrap_or(rows)
    }

    fn all_live(&self) -> BooleanBuffer {
        self.live.clone().unwrap_or_else(|| BooleanBuffer::new_set(self.len))
    }

    /// Keeps live only those of the live rows that are among `rows`, unless that leaves none.
    fn narrow(&mut self, rows: BooleanBuffer) -> bool {
        let rows = self.live_among(rows);
        let count = rows.count_set_bits();
        if (1..self.len).contains(&count) {
            self.live = Some(rows);
        }
        count > 0
    }

    /// The live rows for which a condition is true.
    fn truths(&mut self, id: NodeId) -> Result<BooleanBuffer> {
        let none = || BooleanBuffer::new_unset(self.len);
        match &self.nodes[id].action {
            Action::Control(Control::And, args) => {
                let none = none();
                self.scoped(|run| {
                    for &arg in args {
                        let truths = run.truths(arg)?;
                        if !run.narrow(truths) {
                            return Ok(none);
                        }
                    }
                    Ok(run.all_live())
                })
            }
            Action::Control(Control::Or, args) => {
                let mut any = none();
                self.scoped(|run| {
                    for &arg in args {
                        any = &any | &run.truths(arg)?;
                        if !run.narrow(!&any) {
                            break;
                        }
                    }
                    Ok(any)
                })
            }
            _ => {
                let truths = kernel::truths(&self.value(id)?, self.len);
                Ok(self.live_among(truths))
            }
        }
    }

    /// `AND`, which false decides, or `OR`, which true does.
    fn connect(&mut self, args: &[NodeId], deciding: bool) -> Result<Column> {
        let (mut decided, mut known) = (BooleanBuffer::new_unset(self.len), BooleanBuffer::new_set(self.len));
        for &arg in args {
            let value = self.value(arg)?;
            let (truths, present) = (kernel::truths(&value, self.len), kernel::present(&value, self.len));
            decided = &decided | &if deciding { truths } else { &present ^ &truths };
            known = &known & &present;
            if !self.narrow(!&decided) {
                break;
            }
        }
        let nulls = Some(NullBuffer::new(&known | &decided)).filter(|nulls| nulls.null_count() > 0);
        Ok(kernel::bools(if deciding { decided } else { !&decided }, nulls))
    }

    fn case(&mut self, args: &[NodeId], ty: &SqlType) -> Result<Column> {
        let mut branches = Vec::new();
        for pair in args.chunks(2) {
            let &[condition, result] = pair else {
                branches.push((self.all_live(), self.value(pair[0])?));
                break;
            };
            let rows = self.truths(condition)?;
            let value = self.scoped(|run| run.narrow(rows.clone()).then(|| run.value(result)).transpose())?;
            let more = self.narrow(!&rows);
            branches.extend(value.map(|value| (rows, value)));
            if !more {
                break;
            }
        }
        self.merge(branches, ty)
    }

    fn coalesce(&mut self, args: &[NodeId], ty: &SqlType) -> Result<Column> {
        let mut branches = Vec::new();
        for (index, &arg) in args.iter().enumerate() {
            let value = self.value(arg)?;
            let rows = if index + 1 == args.len() {
                self.all_live()
            } else {
                self.live_among(kernel::present(&value, self.len))
            };
            let more = self.narrow(!&rows);
            branches.push((rows, value));
            if !more {
                break;
            }
        }
        self.merge(branches, ty)
    }

    /// Gives each row the value of the branch that took it. Every live row was taken by one.
    fn merge(&self, mut branches: Vec<(BooleanBuffer, Column)>, ty: &SqlType) -> Result<Column> {
        if branches.len() <= 1 {
            return Ok(branches.pop().map_or_else(|| column::nulls(&ty.layout(), 1), |(_, value)| value));
        }
        let mut sources = vec![(0, 0); self.len];
        for (branch, (rows, value)) in branches.iter().enumerate() {
            let constant = value.len() == 1;
            rows.set_indices().for_each(|row| sources[row] = (branch, if constant { 0 } else { row }));
        }
        let values: Vec<&dyn Array> = branches.iter().map(|(_, value)| value.as_ref()).collect();
        Ok(arrow_select::interleave::interleave(&values, &sources)?)
    }
}
