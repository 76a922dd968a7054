//! Named parameters: `:day` in a script, with its value given beside the script.
//!
//! A value never becomes SQL text. It takes the place of `:day` as one string token, after the statement has been cut
//! into tokens, and in an expression the binder gives it the type that its place asks for.

use std::collections::{BTreeMap, BTreeSet};

use freshet_data::{Error, Result, Span, closest};
use freshet_plan::secret;

use crate::MAX_SCRIPT_BYTES;
use crate::script::{BEFORE_OPTIONS, Piece, pieces};

/// Words after which an operand is still to come, though none came before them.
const BEFORE_OPERAND: [&str; 12] =
    ["KEY", "CASE", "WHEN", "NOT", "LIKE", "BETWEEN", "FROM", "TO", "INTERVAL", "DATE", "TIME", "TIMESTAMP"];

#[derive(Clone, Debug, Default)]
pub struct Parameters(BTreeMap<String, String>);

/// Where a parameter stands.
pub(crate) struct Place<'a> {
    pub name: &'a str,
    /// With its colon.
    pub span: Span,
    /// The option or setting whose value it is, in its quotes.
    key: Option<&'a str>,
    /// Whether it stands where an option's name belongs.
    is_key: bool,
}

fn is_name_part(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_numeric()) && text.chars().all(is_name_part)
}

/// A colon and a name are a parameter, unless the colon touches a word before it, as in `host:port`, or follows the key
/// in `JSON_OBJECT('a' :b)`.
pub(crate) fn places(text: &str) -> Vec<Place<'_>> {
    let (mut found, mut openers) = (Vec::new(), Vec::new());
    let (mut after_operand, mut recent) = (false, [""; 2]);
    let mut pieces = pieces(text).peekable();
    while let Some((piece, span)) = pieces.next() {
        let word = &text[span.start..span.end];
        let is_among = |word: &str, words: &[&str]| words.iter().any(|other| other.eq_ignore_ascii_case(word));
        after_operand = match (piece, word) {
            (Piece::Blank, _) => continue,
            (Piece::Word, _) if after_operand => word.eq_ignore_ascii_case("END"),
            (Piece::Word, _) => !is_among(word, &BEFORE_OPERAND),
            (_, "(" | "[") => {
                openers.push(recent[1]);
                false
            }
            (_, ")" | "]") => openers.pop().is_some(),
            (_, ":") => {
                let is_inside = |words: &[&str]| openers.last().is_some_and(|opener| is_among(opener, words));
                let separates = after_operand && is_inside(&["JSON_OBJECT", "JSON_OBJECTAGG"])
                    || text[..span.start].ends_with(|last| is_name_part(last) || last == ':');
                let name = pieces.next_if(|(_, next)| !separates && is_name(&text[next.start..next.end]));
                found.extend(name.map(|(_, name)| Place {
                    name: &text[name.start..name.end],
                    span: Span { start: span.start, end: name.end },
                    key: (recent[1] == "=" && recent[0].starts_with('\'')).then_some(recent[0]),
                    is_key: recent[1].eq_ignore_ascii_case("SET")
                        || matches!(recent[1], "(" | ",") && is_inside(&BEFORE_OPTIONS),
                }));
                name.is_some()
            }
            _ => piece == Piece::Quoted,
        };
        recent = [recent[1], word];
    }
    found
}

/// The names of the parameters in some SQL.
pub fn parameter_names(text: &str) -> BTreeSet<&str> {
    places(text).into_iter().map(|place| place.name).collect()
}

impl Parameters {
    pub fn new(values: BTreeMap<String, String>) -> Result<Self> {
        match values.keys().find(|name| !is_name(name)) {
            Some(name) => Err(Error::invalid(format!("{name:?} cannot be a parameter's name"))
                .with_hint("use letters, digits and _, with no digit first and without the colon")),
            None => Ok(Self(values)),
        }
    }

    /// Refuses values that, put in all their places, would be larger than a script may be.
    pub fn check_size<'a>(&self, texts: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let values = texts.into_iter().flat_map(places).filter_map(|place| self.0.get(place.name));
        if !self.0.is_empty() && values.map(String::len).sum::<usize>() > MAX_SCRIPT_BYTES {
            let limit = MAX_SCRIPT_BYTES >> 20;
            return Err(Error::invalid(format!("the parameters' values add more than {limit} MiB to the script")));
        }
        Ok(())
    }

    /// As [`Self::check_size`], and refuses a value that none of `texts` uses, unless it is probably meant for a
    /// parameter that has none: executing that statement then says so at its place.
    pub fn check_used<'a>(&self, texts: impl IntoIterator<Item = &'a str>) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let texts = Vec::from_iter(texts);
        self.check_size(texts.iter().copied())?;
        let used: BTreeSet<_> = texts.into_iter().flat_map(places).map(|place| place.name).collect();
        let missing = used.iter().copied().filter(|name| !self.0.contains_key(*name));
        let is_unused = |name: &&String| !used.contains(name.as_str()) && closest(name, missing.clone()).is_none();
        let Some(name) = self.0.keys().find(is_unused) else { return Ok(()) };
        let hint = match Vec::from_iter(used.iter().take(10).map(|name| format!(":{name}"))).join(", ") {
            names if names.is_empty() => format!("write :{name} where its value belongs, outside any quotes"),
            names => format!("it has {names}"),
        };
        Err(Error::invalid(format!("the script has no parameter \"{name}\"")).with_hint(hint).suggest(name, used))
    }

    /// The values as they may be recorded. One is a secret by its own name, or by that of an option that it is given to.
    pub fn shown<'a>(&self, texts: impl IntoIterator<Item = &'a str>) -> BTreeMap<String, String> {
        let places = texts.into_iter().flat_map(places);
        let keys: BTreeMap<_, _> =
            places.filter_map(|place| Some((place.name, place.key.filter(|key| secret::is_secret(key))?))).collect();
        let shown = |name: &str, value| secret::shown(keys.get(name).copied().unwrap_or(name), value);
        self.0.iter().map(|(name, value)| (name.clone(), shown(name, value))).collect()
    }

    /// Writes `?` and blanks over each parameter, and gives its end and its value by its start. `origin` is the offset
    /// of the text's first byte.
    pub(crate) fn take_out(&self, text: &mut String, origin: usize) -> Result<BTreeMap<usize, (usize, String)>> {
        let mut taken = BTreeMap::new();
        for Place { name, span, is_key, .. } in if text.contains(':') { places(text) } else { Vec::new() } {
            let span = Span { start: origin + span.start, end: origin + span.end };
            // Only an option's name tells that its value is a password, and must be hidden.
            if is_key {
                let error = Error::invalid("a parameter cannot be an option's name");
                return Err(error.with_hint(format!("write the name itself, as in 'name' = :{name}")).at(span));
            }
            let value = self.0.get(name).ok_or_else(|| self.missing(name).at(span))?;
            if value == secret::HIDDEN {
                let error = Error::invalid(format!("the parameter \"{name}\" has stars in place of its value"));
                return Err(error.with_hint("that is how a secret is shown; give the value again").at(span));
            }
            taken.insert(span.start, (span.end, value.clone()));
        }
        for (start, (end, _)) in &taken {
            text.replace_range(start - origin..end - origin, &format!("?{}", " ".repeat(end - start - 1)));
        }
        Ok(taken)
    }

    fn missing(&self, name: &str) -> Error {
        let hint = match closest(name, self.0.keys().map(String::as_str)) {
            Some(given) => format!("one was given for \"{given}\""),
            None => format!("give it one with --param {name}=VALUE, or in the request's parameters"),
        };
        Error::invalid(format!("the parameter \"{name}\" has no value")).with_hint(hint)
    }
}
