//! JSON paths, in the dialect of the Jayway library that Flink uses.
//!
//! A definite path names one value. Any other gives an array of all that it matches, and skips what is missing once it
//! has branched.

use super::filter::Filter;
use super::path_function::PathFunction;
use super::write::{separate, write_key};
use super::{Json, Malformed};
use crate::kernel::{Fault, MAX_VALUE_BYTES};

/// The most steps in a path, and the deepest that its filters may nest.
pub(super) const LIMIT: usize = 100;
/// Each `..` multiplies the work by the depth of the document.
const MAX_DESCENTS: usize = 4;

pub struct Path {
    /// Whether a missing value is empty, and not an error.
    pub lax: bool,
    steps: Steps,
}

pub(super) struct Steps(Vec<Step>);

enum Step {
    Name(String),
    /// `['a', 'b']`: an object of those members if it is the last step.
    Names(Vec<String>),
    Indices(Vec<i64>),
    Slice(i64, i64),
    Wildcard,
    /// `..`: the value and everything in it.
    Descend,
    Filter(Filter),
    Function(PathFunction),
}

/// Why a path cannot be used.
pub(super) enum Unusable {
    Invalid,
    Unsupported(String),
}

impl Path {
    /// `None` for a path that is not valid, which `ON ERROR` handles.
    pub fn new(path: &str) -> Result<Option<Self>, Fault> {
        let (mode, rest) = path.trim().split_once(char::is_whitespace).unwrap_or_default();
        let lax = mode.eq_ignore_ascii_case("lax");
        let text = if lax || mode.eq_ignore_ascii_case("strict") { rest.trim() } else { path.trim() };
        let rooted = text.strip_prefix(['$', '@']).map_or_else(|| format!(".{text}"), str::to_owned);
        let mut reader = Reader { rest: &rooted, depth: 0 };
        match reader.steps() {
            Ok(steps) => Ok(reader.rest.is_empty().then_some(Self { lax, steps })),
            Err(Unusable::Invalid) => Ok(None),
            Err(Unusable::Unsupported(what)) => {
                Err(format!("the JSON path '{path}' is not supported: it has {what}").into())
            }
        }
    }

    /// What the path gives, or `None` if that is missing or null. A result that is no part of the document is put
    /// together in `scratch`.
    #[inline]
    pub fn select<'a>(&self, document: &'a [u8], scratch: &'a mut Vec<u8>) -> Result<Option<Json<'a>>, Malformed> {
        let root = Json(document.trim_ascii_start());
        // The first step scans a container whole, which checks it.
        let root = if root.is_container() && !self.steps.0.is_empty() { root } else { Json::parse(document)?.0 };
        Ok(self.steps.select(root, root, self.lax, scratch)?.filter(|value| !value.is_null()))
    }
}

impl Step {
    fn branches(&self, is_last: bool) -> bool {
        match self {
            Self::Name(_) | Self::Function(_) => false,
            Self::Names(_) => !is_last,
            Self::Indices(indices) => indices.len() > 1,
            _ => true,
        }
    }
}

impl Steps {
    #[inline]
    pub fn select<'a>(
        &self,
        start: Json<'a>,
        root: Json,
        lax: bool,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Option<Json<'a>>, Malformed> {
        let (mut value, mut rest) = (Some(start), &self.0[..]);
        while let (Some(parent), [step, after @ ..]) = (value, rest) {
            value = match step {
                Step::Name(name) if parent.is_object() => parent.member(name)?,
                Step::Indices(indices) if parent.is_array() && indices.len() == 1 => element(parent, indices[0])?,
                Step::Name(_) => None,
                _ => break,
            };
            rest = after;
        }
        if rest.is_empty() {
            return Ok(value);
        }
        let definite = !rest.iter().enumerate().any(|(index, step)| step.branches(index + 1 == rest.len()));
        let value = value.filter(|value| {
            value.is_container() && (value.is_array() || !matches!(rest[0], Step::Indices(_) | Step::Slice(..)))
        });
        if value.is_none() && (definite || !lax) {
            return Ok(None);
        }
        scratch.clear();
        scratch.push(b'[');
        value.map(|value| collect(rest, value, root, scratch)).transpose()?;
        if definite {
            return Ok(Some(Json(&scratch[1..])).filter(|found| !found.0.is_empty()));
        }
        scratch.push(b']');
        Ok(Some(Json(scratch)))
    }
}

/// A negative index counts from the end.
pub(super) fn element(array: Json, index: i64) -> Result<Option<Json>, Malformed> {
    let (mut ahead, mut found) = (if index < 0 { index + length(array)? } else { index }, None);
    array.children(|element| {
        found = if ahead == 0 { Some(element) } else { found };
        ahead -= 1;
    })?;
    Ok(found)
}

pub(super) fn length(container: Json) -> Result<i64, Malformed> {
    let mut count = 0;
    container.children(|_| count += 1).map(|()| count)
}

/// Adds all that `steps` match in `value` to the array being written.
fn collect(steps: &[Step], value: Json, root: Json, out: &mut Vec<u8>) -> Result<(), Malformed> {
    let Some((step, rest)) = steps.split_first() else {
        separate(out);
        out.extend_from_slice(value.0);
        return Ok(());
    };
    let mut next = Vec::new();
    match step {
        _ if !value.is_container() => {}
        Step::Name(name) if value.is_object() => next.extend(value.member(name)?),
        Step::Names(names) if value.is_object() && rest.is_empty() => {
            separate(out);
            out.push(b'{');
            for name in names {
                if let Some(member) = value.member(name)? {
                    write_key(out, name);
                    out.extend_from_slice(member.0);
                }
            }
            out.push(b'}');
        }
        Step::Names(names) if value.is_object() => {
            names.iter().try_for_each(|name| value.member(name).map(|found| next.extend(found)))?
        }
        Step::Indices(indices) if value.is_array() => {
            indices.iter().try_for_each(|&index| element(value, index).map(|found| next.extend(found)))?;
        }
        Step::Slice(from, to) if value.is_array() => {
            value.children(|element| next.push(element))?;
            let len = next.len() as i64;
            let [from, to] =
                [*from, *to].map(|index| if index < 0 { index + len } else { index }.clamp(0, len) as usize);
            next.truncate(to);
            next.drain(..from.min(to));
        }
        Step::Wildcard => value.children(|child| next.push(child))?,
        Step::Descend => {
            value.children(|child| next.push(child))?;
            collect(rest, value, root, out)?;
            return next.into_iter().try_for_each(|child| collect(steps, child, root, out));
        }
        Step::Filter(filter) => {
            if value.is_array() {
                value.children(|element| next.push(element))?
            } else {
                next.push(value)
            }
            next.retain(|&candidate| filter.accepts(candidate, root));
        }
        Step::Function(function) => function.apply(value, out)?,
        _ => {}
    }
    // Each `..` multiplies the matches, so a short path could otherwise fill the memory.
    if out.len() > MAX_VALUE_BYTES {
        return Err(Malformed);
    }
    next.into_iter().try_for_each(|child| collect(rest, child, root, out))
}

/// The part of a path that is yet to be read.
pub(super) struct Reader<'a> {
    pub rest: &'a str,
    pub depth: usize,
}

impl<'a> Reader<'a> {
    /// Reads `token` if it is next after any spaces.
    pub fn skip(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, token: &str) -> Result<(), Unusable> {
        if self.skip(token) { Ok(()) } else { Err(Unusable::Invalid) }
    }

    pub fn take_while(&mut self, test: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) =
            self.rest.split_at(self.rest.find(|character| !test(character)).unwrap_or(self.rest.len()));
        taken
    }

    /// A string in single or double quotes, if one is next.
    pub fn string(&mut self) -> Result<Option<String>, Unusable> {
        let Some(quote) = ["'", "\""].into_iter().find(|quote| self.skip(quote)) else { return Ok(None) };
        let (mut text, mut characters) = (String::new(), self.rest.chars());
        loop {
            match characters.next().ok_or(Unusable::Invalid)? {
                '\\' => text.extend(characters.next()),
                character if quote.starts_with(character) => break,
                character => text.push(character),
            }
        }
        self.rest = characters.as_str();
        Ok(Some(text))
    }

    fn integer(&mut self) -> Option<i64> {
        self.rest = self.rest.trim_start();
        self.take_while(|character| character == '-' || character.is_ascii_digit()).parse::<i32>().ok().map(i64::from)
    }

    pub fn steps(&mut self) -> Result<Steps, Unusable> {
        let mut steps = Vec::new();
        while self.rest.starts_with(['.', '[']) {
            if steps.len() >= LIMIT {
                return Err(Unusable::Unsupported(format!("more than {LIMIT} steps")));
            }
            if self.skip("..") {
                steps.push(Step::Descend);
                if steps.iter().filter(|step| matches!(step, Step::Descend)).count() > MAX_DESCENTS {
                    return Err(Unusable::Unsupported(format!("more than {MAX_DESCENTS} steps of ..")));
                }
            } else {
                self.skip(".");
            }
            steps.push(if self.skip("[") { self.bracketed()? } else { self.named()? });
        }
        Ok(Steps(steps))
    }

    fn named(&mut self) -> Result<Step, Unusable> {
        let ends = if self.depth > 0 { ".[( )=!<>&|" } else { ".[( " };
        match self.take_while(|character| !ends.contains(character)) {
            "" => Err(Unusable::Invalid),
            "*" => Ok(Step::Wildcard),
            name if self.rest.starts_with('(') => match PathFunction::named(name) {
                Some(function) if self.skip("()") => Ok(Step::Function(function)),
                Some(_) => Err(Unusable::Unsupported(format!("arguments to the function {name}"))),
                None => Err(Unusable::Unsupported(format!("the function {name}"))),
            },
            name => Ok(Step::Name(name.into())),
        }
    }

    /// After `[`.
    fn bracketed(&mut self) -> Result<Step, Unusable> {
        let step = if self.skip("*") {
            Step::Wildcard
        } else if self.skip("?") {
            Step::Filter(self.filter()?)
        } else if let Some(first) = self.string()? {
            let mut names = vec![first];
            while self.skip(",") {
                names.push(self.string()?.ok_or(Unusable::Invalid)?);
            }
            <[String; 1]>::try_from(names).map_or_else(Step::Names, |[name]| Step::Name(name))
        } else {
            let first = self.integer();
            if self.skip(":") {
                Step::Slice(first.unwrap_or(0), self.integer().unwrap_or(i64::MAX))
            } else {
                let mut indices = vec![first];
                while self.skip(",") {
                    indices.push(self.integer());
                }
                Step::Indices(indices.into_iter().collect::<Option<_>>().ok_or(Unusable::Invalid)?)
            }
        };
        self.expect("]").map(|()| step)
    }
}
