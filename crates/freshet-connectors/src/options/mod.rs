//! A table's `WITH` options. Each connector and format declares its own once, and reads them through that declaration.

mod spec;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::time::Duration;

use freshet_data::{Error, Result};
use freshet_plan::secret;

pub use self::spec::{Carrier, Kind, OptionSpec, Use};
pub(crate) use self::spec::{Specs, defaulted, ignored, optional};

/// All of a table's options, and the keys that something has claimed.
pub(crate) struct TableOptions<'a> {
    values: &'a BTreeMap<String, String>,
    known: RefCell<BTreeSet<String>>,
    /// Whether references to secrets still stand in the values.
    planning: bool,
}

impl<'a> TableOptions<'a> {
    pub fn new(values: &'a BTreeMap<String, String>) -> Self {
        Self { values, known: RefCell::default(), planning: true }
    }

    /// Of values whose secrets have been put in.
    pub fn resolved(values: &'a BTreeMap<String, String>) -> Self {
        Self { planning: false, ..Self::new(values) }
    }

    /// Claims the options of `specs`, under `prefix`.
    pub fn declare(&'a self, prefix: &str, specs: Specs) -> Options<'a> {
        let options = Options { table: self, prefix: prefix.to_owned(), column: "", specs };
        let plain = specs.iter().copied().flatten().filter(|spec| !spec.name.contains('#'));
        self.known.borrow_mut().extend(plain.map(|spec| options.key(spec.name)));
        options
    }

    pub fn refuse_unknown(&self) -> Result<()> {
        let known = self.known.borrow();
        let Some(key) = self.values.keys().find(|key| !known.contains(*key)) else { return Ok(()) };
        let error = Error::invalid(format!("unknown option \"{key}\""));
        // The usual slip is to leave out the format's prefix, or to keep that of another format.
        let tail = key.split_once('.').map_or(key.as_str(), |(_, tail)| tail);
        Err(
            match known.iter().find(|known| known.split_once('.').is_some_and(|(_, rest)| rest == key || rest == tail))
            {
                Some(meant) => error.with_hint(format!("did you mean \"{meant}\"?")),
                None => error.suggest(key, known.iter().map(String::as_str)),
            },
        )
    }
}

/// The options of one connector or format.
pub(crate) struct Options<'a> {
    pub table: &'a TableOptions<'a>,
    prefix: String,
    column: &'a str,
    specs: Specs,
}

impl<'a> Options<'a> {
    /// The options whose `#` is `column`. Only those that are then read are claimed.
    pub fn of_column(&self, column: &'a str) -> Self {
        Self { prefix: self.prefix.clone(), column, ..*self }
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}{}", self.prefix, name.replace('#', self.column))
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.table.values.contains_key(&self.key(name))
    }

    /// Whether the value names a secret, which is not known until the table is opened.
    pub fn is_deferred(&self, name: &str) -> bool {
        self.table.planning && self.text(name).is_some_and(|text| secret::REFERENCE.is_match(text))
    }

    fn spec(&self, name: &str) -> &'static OptionSpec {
        self.specs.iter().copied().flatten().find(|spec| spec.name == name).expect("a declared option")
    }

    /// Keeps declarations true to the code. A pattern of text, such as `properties.#`, stands for options of any kind.
    fn check_kind(&self, name: &str, is_fit: impl Fn(Kind) -> bool) {
        let kind = self.spec(name).kind;
        debug_assert!(is_fit(kind) || (kind == Kind::Text && name.contains('#')), "\"{name}\" is declared as {kind:?}");
    }

    /// The value if it is known, or else the default.
    fn settled(&self, name: &str) -> Option<&'a str> {
        if self.is_deferred(name) { self.spec(name).default } else { self.text(name) }
    }

    /// The value, or else the default.
    pub fn text(&self, name: &str) -> Option<&'a str> {
        let key = self.key(name);
        let value = self.table.values.get(&key).map(String::as_str);
        self.table.known.borrow_mut().insert(key);
        value.or(self.spec(name).default)
    }

    pub fn required(&self, name: &str) -> Result<&'a str> {
        self.text(name).ok_or_else(|| {
            let key = self.key(name);
            match freshet_data::closest(&key, self.table.values.keys().map(String::as_str)) {
                Some(slip) if !self.table.known.borrow().contains(slip) => {
                    Error::invalid(format!("unknown option \"{slip}\"")).with_hint(format!("did you mean \"{key}\"?"))
                }
                _ => Error::invalid(format!("the option \"{key}\" is missing")),
            }
        })
    }

    /// `expected` finishes the sentence "it must be ...".
    pub fn parsed<T>(&self, name: &str, expected: &str, parse: impl FnOnce(&'a str) -> Option<T>) -> Result<Option<T>> {
        let parse = |text| parse(text).ok_or_else(|| self.invalid(name, &format!("must be {expected}, not '{text}'")));
        self.settled(name).map(parse).transpose()
    }

    pub fn number<T: FromStr>(&self, name: &str, expected: &str, valid: impl Fn(&T) -> bool) -> Result<Option<T>> {
        self.check_kind(name, |kind| kind == Kind::Number);
        self.parsed(name, expected, |text| text.trim().parse().ok().filter(valid))
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        self.check_kind(name, |kind| kind == Kind::Flag);
        self.select(name, &[("true", true), ("false", false)])
    }

    /// The declared choice that the value is.
    pub fn chosen(&self, name: &str) -> Result<&'static str> {
        let Kind::Choice(names) = self.spec(name).kind else { unreachable!("\"{name}\" is declared with choices") };
        self.select(name, &names.iter().map(|&name| (name, name)).collect::<Vec<_>>())
    }

    /// The meaning of the value. There is one for each declared choice.
    pub fn choice<T: Clone>(&self, name: &str, meanings: &[(&str, T)]) -> Result<T> {
        let names = || meanings.iter().map(|(name, _)| name).collect::<BTreeSet<_>>();
        self.check_kind(name, |kind| matches!(kind, Kind::Choice(declared) if names() == declared.iter().collect()));
        self.select(name, meanings)
    }

    /// What the value names, which may be in any case.
    pub fn select<T: Clone>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        self.required(name)?;
        let text = self.settled(name).ok_or_else(|| self.invalid(name, "shapes the plan, so it cannot be a secret"))?;
        let chosen = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(text.trim()));
        chosen.map(|(_, meaning)| meaning.clone()).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(choice, _)| choice).collect();
            self.invalid(name, &format!("must be one of '{}', not '{text}'", names.join("', '"))).suggest(text, names)
        })
    }

    pub fn duration(&self, name: &str) -> Result<Option<Duration>> {
        self.check_kind(name, |kind| kind == Kind::Duration);
        self.parsed(name, "a duration such as '30 s'", |text| freshet_plan::parse_duration(text).ok())
    }

    /// In bytes.
    pub fn size(&self, name: &str) -> Result<Option<u64>> {
        self.check_kind(name, |kind| kind == Kind::Size);
        self.parsed(name, "a size such as '128 MB'", freshet_plan::parse_size)
    }

    /// A pattern that has to match the whole of a text.
    pub fn pattern(&self, name: &str) -> Result<Option<regex::bytes::Regex>> {
        self.parsed(name, "a regular expression", |text| regex::bytes::Regex::new(&format!("^(?:{text})$")).ok())
    }

    pub fn invalid(&self, name: &str, why: &str) -> Error {
        Error::invalid(format!("the option \"{}\" {why}", self.key(name)))
    }
}
