//! What an edit does to a job's state, and what that means for its results.

use std::fmt;

use freshet_data::{Error, Result};
use freshet_plan::size_text;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Report {
    /// Whether anything has changed that state depends on.
    pub edited: bool,
    /// Those of the new version, each after its inputs, and then those that are dropped.
    pub operators: Vec<OperatorReport>,
    /// Why the edit needs `--allow-state-loss`. `operators` says what happens if that is given.
    pub refusals: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct OperatorReport {
    pub name: String,
    pub fate: Fate,
    /// About how much of the checkpoint is its own.
    pub bytes: u64,
    pub notes: Vec<String>,
    /// Its stored columns and its calls.
    pub columns: Vec<ColumnReport>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ColumnReport {
    pub name: String,
    pub fate: Fate,
    /// What that means for results, if anything.
    pub effect: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Kept,
    Converted,
    StartsEmpty,
    Dropped,
}

impl Report {
    /// The refusal, if the edit would lose state and that is not allowed.
    pub fn check(&self, allow_state_loss: bool) -> Result<()> {
        if allow_state_loss || self.refusals.is_empty() {
            return Ok(());
        }
        Err(Error::invalid(format!("the edit would lose state or give wrong results: {}", self.refusals.join("; ")))
            .with_hint("run the query as it was, or accept the loss with --allow-state-loss"))
    }

    /// Less is better. What starts empty counts only where something is given up for it.
    pub(crate) fn cost(&self) -> (usize, usize) {
        let is_unstored = |column: &&ColumnReport| column.fate == Fate::StartsEmpty;
        let losses = |operator: &OperatorReport| {
            usize::from(operator.fate == Fate::Dropped) + operator.columns.iter().filter(is_unstored).count()
        };
        (self.refusals.len(), self.operators.iter().map(losses).sum())
    }
}

impl OperatorReport {
    pub(crate) fn new(name: String, fate: Fate, bytes: u64) -> Self {
        Self { name, fate, bytes, notes: Vec::new(), columns: Vec::new() }
    }

    /// `effect` is said of the column.
    pub(crate) fn add_column(&mut self, name: String, fate: Fate, effect: &str) {
        let effect = (!effect.is_empty()).then(|| format!("`{name}` {effect}"));
        self.columns.push(ColumnReport { name, fate, effect });
    }

    /// With the fate that follows from its columns'.
    pub(crate) fn settled(self) -> Self {
        let is_kept = self.columns.iter().all(|column| column.fate == Fate::Kept);
        Self { fate: if is_kept { self.fate } else { Fate::Converted }, ..self }
    }
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Kept => "kept",
            Self::Converted => "converted",
            Self::StartsEmpty => "starts empty",
            Self::Dropped => "dropped",
        })
    }
}

/// Every line ends in a newline.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for operator in &self.operators {
            let size = if operator.bytes > 0 { format!(" ({})", size_text(operator.bytes)) } else { String::new() };
            writeln!(f, "{:<14}{}{size}", operator.fate, operator.name)?;
            operator.notes.iter().try_for_each(|note| writeln!(f, "{:<16}{note}", ""))?;
            for ColumnReport { name, fate, effect } in &operator.columns {
                writeln!(f, "  {fate:<14}{}", effect.clone().unwrap_or_else(|| format!("`{name}`")))?;
            }
        }
        self.refusals.iter().try_for_each(|refusal| writeln!(f, "Needs --allow-state-loss: {refusal}"))
    }
}
