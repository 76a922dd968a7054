//! What can be known of an expression before any row arrives.

use freshet_data::{Scalar, column};

use crate::function::{Function, Volatility};
use crate::{Environment, Evaluator, Expr, Sandbox, Zone, functions, literal};

/// A larger value is worked out when the job runs, so that a plan stays in proportion to its SQL.
const MAX_FOLDED_BYTES: usize = 1 << 20;

impl Expr {
    /// False if it reads the clock, the watermark or a random number.
    pub fn is_deterministic(&self) -> bool {
        !self.any(&|expr| expr.function().is_some_and(|function| function.volatility != Volatility::None))
    }

    /// Whether two copies of it could give one row two values. Those that only read the clock agree.
    pub fn differs_by_call(&self) -> bool {
        self.any(&|expr| expr.function().is_some_and(|function| function.volatility == Volatility::Row))
    }

    /// Whether some row could make it fail, so that it must not be moved to where it sees rows that a filter removed.
    pub fn can_fail(&self) -> bool {
        self.any(&|expr| expr.function().is_some_and(|function| (function.can_fail)(expr)))
    }

    /// Works out the constant parts, and simplifies logic around them. A part that would fail is left as it is.
    #[must_use]
    pub fn fold(&self, environment: &Environment) -> Self {
        Zone::new(&environment.time_zone).map_or_else(|_| self.clone(), |zone| self.fold_in(&zone))
    }

    /// For batch mode: makes `CURRENT_DATE`, `NOW()` and the like the constants that they are at `now` (milliseconds).
    #[must_use]
    pub fn at_query_start(&self, environment: &Environment, now: i64) -> Self {
        self.replace(&mut |expr| {
            expr.function().filter(|function| function.volatility == Volatility::Query)?;
            expr.constant(&Zone::new(&environment.time_zone).ok()?, now)
        })
    }

    fn function(&self) -> Option<&'static Function> {
        functions::known(self.as_call()?.0).ok()
    }

    pub(crate) fn fold_in(&self, zone: &Zone) -> Self {
        let Some(function) = self.function() else { return self.clone() };
        let mut args = Vec::with_capacity(self.args().len());
        for arg in self.args() {
            args.push(arg.fold_in(zone));
        }
        self.simplify(function, args, zone)
    }

    /// This call, with `args` for its own.
    fn simplify(&self, function: &Function, args: Vec<Self>, zone: &Zone) -> Self {
        let call = |args| Self::raw(function.name, args, self.ty.clone());
        if function.volatility != Volatility::None {
            return call(args);
        }
        if args.iter().all(|arg| arg.as_literal().is_some()) {
            let call = call(args);
            return call.constant(zone, 0).unwrap_or(call);
        }
        if args.iter().take(function.strict).any(Self::is_null) {
            return literal::null_of(self.ty.kind.clone());
        }
        let holds = |value: bool| args.iter().any(|arg| arg.as_literal() == Some(&Scalar::Bool(value)));
        match function.name {
            "AND" if holds(false) => literal::boolean(false),
            "OR" if holds(true) => literal::boolean(true),
            "AND" => Self::and(args),
            "OR" => Self::or(args),
            "CASE" => only_or(reachable_branches(args), call),
            "COALESCE" => only_or(reachable_values(args), call),
            _ => call(args),
        }
    }

    /// The value of an expression that reads no column, unless it fails or is large.
    fn constant(&self, zone: &Zone, now: i64) -> Option<Self> {
        let mut evaluator = Evaluator::unfolded(std::slice::from_ref(self), zone.clone(), Sandbox::default()).ok()?;
        evaluator.set_now(now);
        let value = evaluator.evaluate_columns(&[], 1).ok()?.pop();
        let value = Scalar::at(&value.filter(|value| column::size(value) <= MAX_FOLDED_BYTES)?, 0);
        let nullable = self.ty.nullable || value == Scalar::Null;
        Some(Self::literal(value, self.ty.with_nullable(nullable)))
    }
}

fn only_or(args: Vec<Expr>, call: impl FnOnce(Vec<Expr>) -> Expr) -> Expr {
    <[Expr; 1]>::try_from(args).map_or_else(call, |[only]| only)
}

fn reachable_branches(args: Vec<Expr>) -> Vec<Expr> {
    let (mut kept, mut args) = (Vec::new(), args.into_iter());
    while let Some(condition) = args.next() {
        match args.next() {
            None => kept.push(condition),
            Some(result) if condition.is_true() => {
                kept.push(result);
                break;
            }
            Some(result) if condition.as_literal().is_none() => kept.extend([condition, result]),
            Some(_) => {}
        }
    }
    kept
}

fn reachable_values(mut args: Vec<Expr>) -> Vec<Expr> {
    args.retain(|arg| !arg.is_null());
    args.truncate(args.iter().position(|arg| arg.as_literal().is_some()).map_or(args.len(), |first| first + 1));
    args
}
