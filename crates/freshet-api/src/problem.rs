//! The body of every answer that is not a success.

use freshet_data::{Error, ErrorKind};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Why a request was refused, or failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub kind: ProblemKind,
    pub message: String,
    /// What to try.
    pub hint: Option<String>,
    /// Its place in the script's `sql`.
    pub span: Option<Span>,
    /// A script's further mistakes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(no_recursion)]
    pub others: Vec<Problem>,
}

/// `invalid`: the SQL or the call is wrong. `failed`: it cannot be done as things are. `unavailable`: a retry can help.
/// `internal`: a bug in Freshet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    Invalid,
    Failed,
    Unavailable,
    Internal,
}

/// A range of a text, in bytes of UTF-8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let error = error.map_text(|text| freshet_plan::secret::scrub(text).into());
        let kind = match error.kind() {
            ErrorKind::Invalid => ProblemKind::Invalid,
            ErrorKind::Failed => ProblemKind::Failed,
            ErrorKind::Unavailable => ProblemKind::Unavailable,
            ErrorKind::Internal => ProblemKind::Internal,
        };
        let span = error.span().map(|span| Span { start: span.start, end: span.end });
        Self { kind, message: error.message().into(), hint: error.hint().map(Into::into), span, others: Vec::new() }
    }
}

impl From<Problem> for Error {
    fn from(Problem { kind, message, hint, span, .. }: Problem) -> Self {
        let kind = match kind {
            ProblemKind::Invalid => ErrorKind::Invalid,
            ProblemKind::Failed => ErrorKind::Failed,
            ProblemKind::Unavailable => ErrorKind::Unavailable,
            ProblemKind::Internal => ErrorKind::Internal,
        };
        let error = hint.into_iter().fold(Self::new(kind, message), Self::with_hint);
        span.into_iter().fold(error, |error, Span { start, end }| error.at(freshet_data::Span { start, end }))
    }
}
