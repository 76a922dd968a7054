//! Expressions and their evaluator; each function's type rule and kernel, side by side. Never parses SQL or holds state.
//!
//! [`call`] builds every operator and function: it checks the arguments, works out the type, and makes implicit casts
//! explicit. A plain function goes by its SQL name, in any case. The rest are spelled as below, where a `KEYWORD` is a
//! [`literal::string`] in upper case.
//!
//! | SQL | Name | Arguments |
//! | --- | --- | --- |
//! | `a + b`, `-`, `*`, `/`, `%`, `\|\|` | the symbol | `a, b`; `-` and `+` also take one |
//! | `a = b`, `<>`, `<`, `<=`, `>`, `>=` | the symbol | `a, b` |
//! | `a AND b AND c`, `OR` | `AND`, `OR` | any number |
//! | `NOT a`, and `NOT IN`, `NOT LIKE`, `IS NOT JSON` and the like | `NOT` | the positive form |
//! | `a IS [NOT] NULL`, `TRUE`, `FALSE`, `UNKNOWN` | `IS NULL`, `IS NOT TRUE`, ... | `a` |
//! | `a IS [NOT] DISTINCT FROM b` | `IS DISTINCT FROM`, `IS NOT DISTINCT FROM` | `a, b` |
//! | `a BETWEEN [SYMMETRIC] b AND c` | `BETWEEN`, `BETWEEN SYMMETRIC` | `a, b, c` |
//! | `a IN (b, c)` | `IN` | `a, b, c`, which may be `ROW`s |
//! | `a LIKE b [ESCAPE c]`, `SIMILAR TO` | `LIKE`, `SIMILAR TO` | `a, b[, c]` |
//! | `CASE WHEN a THEN b ... [ELSE c] END` | `CASE` | `a, b, ...[, c]`; `CASE x WHEN v` passes `x = v` |
//! | `a[b]` | `ITEM` | `a, b` |
//! | `a.name` | | [`field`], which gives `FIELD(a, position from 0)` |
//! | `ARRAY[a, b]`, `MAP[k, v]`, `ROW(a, b)`, `(a, b)` | `ARRAY`, `MAP`, `ROW` | as written |
//! | `CAST`, `TRY_CAST` | | [`cast`], [`try_cast`] |
//! | `(a, b) OVERLAPS (c, d)` | `OVERLAPS` | `a, b, c, d` |
//! | `EXTRACT(UNIT FROM a)` | `EXTRACT` | `UNIT, a` |
//! | `FLOOR(a TO UNIT)`, `CEIL` | `FLOOR`, `CEIL` | `a, UNIT` |
//! | `TIMESTAMPADD(UNIT, n, a)`, `TIMESTAMPDIFF(UNIT, a, b)` | the name | as written |
//! | `TRIM([SIDE] [a] FROM b)` | `TRIM` | `SIDE, a, b` (by default `BOTH` and `' '`), or just `b` |
//! | `SUBSTRING(a FROM b [FOR c])` | `SUBSTRING` | `a, b[, c]` |
//! | `POSITION(a IN b [FROM c])` | `POSITION` | `a, b[, c]` |
//! | `OVERLAY(a PLACING b FROM c [FOR d])` | `OVERLAY` | `a, b, c[, d]` |
//! | `CURRENT_DATE`, `LOCALTIMESTAMP`, `PI` and the like | the name | none; see [`is_bare_function`] |
//! | `a IS JSON [KIND]` | `IS JSON` | `a, KIND`: `VALUE`, `OBJECT`, `ARRAY` or `SCALAR` |
//! | `JSON_EXISTS(a, path [X ON ERROR])` | `JSON_EXISTS` | `a, path[, X]`: `FALSE`, `TRUE`, `UNKNOWN` or `ERROR` |
//! | `JSON_VALUE(a, path ...)` | `JSON_VALUE` | `a, path[, returning, ON_EMPTY, default, ON_ERROR, default]` |
//! | `JSON_QUERY(a, path ...)` | `JSON_QUERY` | `a, path[, returning, WRAPPER, ON_EMPTY, ON_ERROR]` |
//! | `JSON_OBJECT(k VALUE v, ... [X ON NULL])` | `JSON_OBJECT` | `X, k, v, ...`: `NULL` (its default) or `ABSENT` |
//! | `JSON_ARRAY(a, ... [X ON NULL])` | `JSON_ARRAY` | `X, a, ...`: `ABSENT` (its default) or `NULL` |
//!
//! `returning` is a NULL literal of that type, or an untyped one when there is no such clause. In `JSON_VALUE` a behaviour
//! is `NULL` (the default), `ERROR` or `DEFAULT`, and an unused `default` is a NULL literal. In `JSON_QUERY` the wrapper
//! is `WITHOUT` (the default), `CONDITIONAL` or `UNCONDITIONAL`, and a behaviour is `NULL` (the default), `ERROR`,
//! `EMPTY ARRAY` or `EMPTY OBJECT`. `CURRENT_DATABASE()` and `SOURCE_WATERMARK()` are the binder's to resolve.

pub mod calendar;
mod coercion;
pub mod decimal;
mod display;
mod evaluator;
mod expr;
mod fold;
mod function;
mod functions;
mod java;
mod json;
mod kernel;
pub mod literal;
mod manual;
pub mod sketch;
pub mod text;
mod user;
mod zone;

pub use coercion::{assign, common_type, comparison_type};
pub use evaluator::Evaluator;
pub use expr::{Environment, Expr, ExprKind};
pub use functions::cast::{cast, legacy_cast, try_cast};
pub use functions::collections::sorted_by;
pub use functions::nested::field;
pub use functions::{call, function_names, is_bare_function, is_function};
pub use java::date_pattern::{DatePattern, Dialect};
pub use manual::functions_page;
pub use user::{Guest, Host, Link, Module, Sandbox, UserFunction};
pub use zone::Zone;

#[cfg(test)]
mod tests;
