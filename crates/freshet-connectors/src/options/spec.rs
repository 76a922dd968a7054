//! How an option is declared. The check for unknown options, the manual's tables and the console's forms all come from this.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OptionSpec {
    /// A `#` stands for a column's name.
    pub name: &'static str,
    pub default: Option<&'static str>,
    pub description: &'static str,
    pub kind: Kind,
    /// No table can do without it.
    pub required: bool,
    /// Most tables set it.
    pub usual: bool,
    only: Option<Use>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    Flag,
    Number,
    Duration,
    Size,
    Choice(&'static [&'static str]),
    /// The name of a format for this.
    Format(Carrier),
    /// It is taken so that Flink's scripts run, and is never read.
    Ignored,
}

/// What holds a format's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    Files,
    Messages,
}

/// What a job does with a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Source,
    Sink,
    Lookup,
}

/// Lists of declarations, some of which are shared.
pub(crate) type Specs = &'static [&'static [OptionSpec]];

pub(crate) const fn optional(name: &'static str, description: &'static str) -> OptionSpec {
    OptionSpec { name, default: None, description, kind: Kind::Text, required: false, usual: false, only: None }
}

/// With a default of `true` or `false` it is a flag.
pub(crate) const fn defaulted(name: &'static str, default: &'static str, description: &'static str) -> OptionSpec {
    let kind = if matches!(default.as_bytes(), b"true" | b"false") { Kind::Flag } else { Kind::Text };
    OptionSpec { default: Some(default), kind, ..optional(name, description) }
}

pub(crate) const fn ignored(name: &'static str, description: &'static str) -> OptionSpec {
    OptionSpec { kind: Kind::Ignored, ..optional(name, description) }
}

impl OptionSpec {
    pub(crate) const fn required(self) -> Self {
        Self { required: true, ..self }
    }

    pub(crate) const fn usual(self) -> Self {
        Self { usual: true, ..self }
    }

    pub(crate) const fn number(self) -> Self {
        Self { kind: Kind::Number, ..self }
    }

    pub(crate) const fn duration(self) -> Self {
        Self { kind: Kind::Duration, ..self }
    }

    pub(crate) const fn size(self) -> Self {
        Self { kind: Kind::Size, ..self }
    }

    pub(crate) const fn one_of(self, choices: &'static [&'static str]) -> Self {
        Self { kind: Kind::Choice(choices), ..self }
    }

    pub(crate) const fn format_for(self, carrier: Carrier) -> Self {
        Self { kind: Kind::Format(carrier), ..self }
    }

    /// For an option whose name does not tell.
    pub(crate) const fn only(self, usage: Use) -> Self {
        Self { only: Some(usage), ..self }
    }

    /// The one use in which it counts, if not in all. As in Flink, a name mostly says so.
    pub fn only_for(&self) -> Option<Use> {
        let has = |word| self.name.split(['.', '-']).any(|part| part == word);
        self.only.or(match () {
            () if has("lookup") => Some(Use::Lookup),
            () if has("scan") || self.name.starts_with("source.") => Some(Use::Source),
            () if has("sink") => Some(Use::Sink),
            () => None,
        })
    }
}
