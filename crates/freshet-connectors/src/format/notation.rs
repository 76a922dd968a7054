//! How a table's text spells numbers and times, where its options say that it is not as SQL does.
//!
//! Such a value is spelled again as SQL would, and then parsed as any other. A spelling is never guessed: the usual ones
//! are tried only to tell the user which option would read a bad value.

use std::sync::LazyLock;

use freshet_data::{Error, Result, TypeKind};
use freshet_expr::text;
use freshet_expr::{DatePattern, Dialect};

use crate::options::{OptionSpec, Options, Use, optional};

pub const PATTERNS: &[OptionSpec] = &[
    optional(DATE, "The Java pattern in which dates are read, such as `d.M.yyyy`.").only(Use::Source),
    optional(TIME, "The same for times of day, such as `h:mm a`.").only(Use::Source),
    optional(TIMESTAMP, "The same for timestamps, such as `M/d/yyyy H:mm[:ss]`.").only(Use::Source),
];

const DATE: &str = "date-pattern";
const TIME: &str = "time-pattern";
const TIMESTAMP: &str = "timestamp-pattern";
pub const DECIMAL: &str = "decimal-separator";
pub const THOUSANDS: &str = "thousands-separator";

pub struct Notation {
    /// What the format's options start with.
    prefix: String,
    /// `None` in a format whose numbers have one spelling.
    numbers: Option<Numbers>,
    /// By option.
    patterns: Vec<(&'static str, DatePattern)>,
}

#[derive(Clone, Copy, PartialEq)]
struct Numbers {
    decimal: char,
    thousands: Option<char>,
}

impl Numbers {
    const PLAIN: Self = Self { decimal: '.', thousands: None };

    /// `None` unless its separators stand where they belong, so that `1.5` is never fifteen.
    fn respell(self, number: &str, out: &mut Vec<u8>) -> Option<()> {
        let (whole, fraction) = number.split_at(number.find(self.decimal).unwrap_or(number.len()));
        let separates = |c: char| match self.thousands {
            Some(' ') => c.is_whitespace(),
            Some('\'') => matches!(c, '\'' | '’'),
            other => other == Some(c),
        };
        let mut groups = whole.split(separates).peekable();
        let first = groups.next().filter(|first| !first.contains('.'))?;
        let digits = first.trim_start_matches(['-', '+']);
        if groups.peek().is_some() && (!(1..=3).contains(&digits.len()) || digits.starts_with('0')) {
            return None;
        }
        out.extend_from_slice(first.as_bytes());
        while let Some(group) = groups.next() {
            // In India all groups but the last have two digits.
            let fits = group.len() == 3 || group.len() == 2 && groups.peek().is_some();
            (fits && group.bytes().all(|byte| byte.is_ascii_digit())).then(|| out.extend(group.bytes()))?;
        }
        out.extend(fraction.bytes().enumerate().map(|(at, byte)| if at == 0 { b'.' } else { byte }));
        Some(())
    }
}

fn pattern_option(kind: &TypeKind) -> Option<&'static str> {
    match kind {
        TypeKind::Date => Some(DATE),
        TypeKind::Time(_) => Some(TIME),
        _ => kind.is_timestamp().then_some(TIMESTAMP),
    }
}

/// The patterns that people and spreadsheets use, by option.
static USUAL: LazyLock<Vec<(&str, String, DatePattern)>> = LazyLock::new(|| {
    let dates = "d/M/yyyy|M/d/yyyy|d.M.yyyy|d-M-yyyy|M-d-yyyy|yyyy/M/d|yyyy.M.d|yyyy-M-d|yyyyMMdd|d MMM yyyy|d-MMM-yyyy|\
        MMM d, yyyy|d MMMM yyyy|MMMM d, yyyy|d/M/yy|M/d/yy|d.M.yy|d-MMM-yy";
    let times = ["H:mm[:ss[.SSS]]", "h:mm[:ss] a"];
    let both = dates.split('|').flat_map(|date| times.map(|time| (TIMESTAMP, format!("{date} {time}"))));
    let dates = dates.split('|').flat_map(|date| [DATE, TIMESTAMP].map(|option| (option, date.to_owned())));
    let compile = |(option, text): (_, String)| {
        let pattern = DatePattern::new(&text, Dialect::Modern).expect("a valid pattern");
        (option, text, pattern)
    };
    dates.chain(times.map(|time| (TIME, time.to_owned()))).chain(both).map(compile).collect()
});

impl Notation {
    /// Of a format that has the options of [`PATTERNS`].
    pub fn new(options: &Options<'_>) -> Result<Self> {
        let mut patterns = Vec::new();
        for option in [DATE, TIME, TIMESTAMP] {
            let expected = "a Java date pattern, such as 'dd.MM.yyyy HH:mm'";
            let pattern = options.parsed(option, expected, |text| DatePattern::new(text, Dialect::Modern).ok())?;
            patterns.extend(pattern.map(|pattern| (option, pattern)));
        }
        Ok(Self { prefix: options.key(""), numbers: None, patterns })
    }

    /// Of one that also has [`DECIMAL`] and [`THOUSANDS`].
    pub fn with_numbers(options: &Options<'_>) -> Result<Self> {
        let decimal = options.choice(DECIMAL, &[(".", '.'), (",", ',')])?;
        let usable = |text: &str| text.parse().ok().filter(|&c| ".,' ".contains(c) && c != decimal);
        let expected = "a point, a comma, an apostrophe or a space, and not the decimal separator";
        let thousands = options.parsed(THOUSANDS, expected, usable)?;
        Ok(Self { numbers: Some(Numbers { decimal, thousands }), ..Self::new(options)? })
    }

    fn own_numbers(&self) -> Option<Numbers> {
        self.numbers.filter(|&numbers| numbers != Numbers::PLAIN)
    }

    fn pattern(&self, kind: &TypeKind) -> Option<&DatePattern> {
        self.patterns.iter().find(|(option, _)| Some(*option) == pattern_option(kind)).map(|(_, pattern)| pattern)
    }

    /// Values are always written as SQL spells them, so a table with another spelling would misread its own.
    pub fn writable(&self) -> Result<()> {
        let numbers = self.own_numbers().map(|numbers| if numbers.thousands.is_some() { THOUSANDS } else { DECIMAL });
        let option = numbers.or(self.patterns.first().map(|(option, _)| *option));
        option.map_or(Ok(()), |option| Err(self.only_for_reading(option)))
    }

    pub fn only_for_reading(&self, option: &str) -> Error {
        Error::invalid(format!("the option \"{}{option}\" is only for reading", self.prefix))
            .with_hint("write to a table that does not have it")
    }

    /// Whether values of this type have to be [respelled](Self::respell).
    pub fn covers(&self, kind: &TypeKind) -> bool {
        kind.is_numeric() && self.own_numbers().is_some() || self.pattern(kind).is_some()
    }

    pub fn respell(&self, kind: &TypeKind, value: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let value = str::from_utf8(value).ok()?;
        let Some(pattern) = self.pattern(kind) else { return self.numbers?.respell(value, out) };
        let (mut wall, offset) = pattern.read_exactly(value, !matches!(kind, TypeKind::Time(_)))?;
        match kind {
            TypeKind::Date => text::write_date(out, wall.millis.div_euclid(super::convert::MILLIS_PER_DAY)),
            TypeKind::Time(_) => text::write_time(out, wall.millis.rem_euclid(super::convert::MILLIS_PER_DAY), 3),
            _ => {
                wall.millis = wall.millis.checked_sub(offset.unwrap_or(0))?;
                text::write_timestamp(out, wall, 9, b' ');
                out.extend(offset.map(|_| b'Z'));
            }
        }
        Some(())
    }

    /// The options under which a bad value could be read.
    #[cold]
    pub fn advice(&self, kind: &TypeKind, value: &[u8]) -> Option<String> {
        let (value, prefix) = (str::from_utf8(value).ok()?, &self.prefix);
        let set = |option: &str, text: &str| format!("'{prefix}{option}' = '{}'", text.replace('\'', "''"));
        let mut ways = Vec::new();
        if let Some(option) = pattern_option(kind) {
            let fits = |pattern: &DatePattern| pattern.read_exactly(value, option != TIME).is_some();
            let usual = USUAL.iter().filter(|(own, _, pattern)| *own == option && fits(pattern));
            ways.extend(usual.map(|(_, text, _)| set(option, text)));
            if ways.is_empty() && self.pattern(kind).is_some() {
                return Some(format!("it does not fit '{prefix}{option}', or there is no such day or time"));
            }
        } else if kind.is_numeric()
            && value.contains(|c: char| !c.is_alphanumeric())
            && value.contains(|c: char| c.is_ascii_digit())
        {
            let own = self.numbers?;
            let reads = |numbers: Numbers| {
                let mut plain = Vec::new();
                numbers.respell(value, &mut plain).and_then(|()| text::parse_double(&plain)).is_some()
            };
            for decimal in ['.', ','] {
                let choices = [None, Some(','), Some('.'), Some(' '), Some('\'')].into_iter();
                let mut choices =
                    choices.filter(|&c| c != Some(decimal)).map(|thousands| Numbers { decimal, thousands });
                if let Some(numbers) = choices.find(|&numbers| reads(numbers)).filter(|&numbers| numbers != own) {
                    let decimal = (decimal != own.decimal).then(|| set(DECIMAL, &decimal.to_string()));
                    let thousands = numbers.thousands.map(|c| set(THOUSANDS, &c.to_string()));
                    ways.push(decimal.into_iter().chain(thousands).collect::<Vec<_>>().join(" and "));
                }
            }
            ways.retain(|way| !way.is_empty());
        }
        match &ways[..] {
            [] => None,
            [only] => Some(format!("set {only}")),
            _ => Some(format!("it can be read in more than one way: set either {}", ways.join(" or "))),
        }
    }
}
