//! ClickHouse's types, read from the way in which its server spells them.

use freshet_expr::Zone;

const DEEPEST: usize = 32;

pub(super) struct Type {
    /// As the `Native` format is told it: without the wrappers that only choose how the server stores values.
    pub name: String,
    pub kind: Kind,
}

pub(super) enum Kind {
    Nullable(Box<Type>),
    Integer {
        bytes: usize,
        signed: bool,
    },
    Decimal {
        precision: u8,
        scale: u8,
    },
    Float32,
    Float64,
    /// With the length of a `FixedString`.
    String(Option<usize>),
    Uuid,
    Ip {
        v6: bool,
    },
    Enum {
        bytes: usize,
        values: Vec<(String, i16)>,
    },
    Date {
        wide: bool,
    },
    /// With the digits of a `DateTime64`.
    DateTime {
        digits: Option<u8>,
        zone: Zone,
    },
    /// A map is an array of pairs.
    Array(Box<Type>),
    Tuple(Vec<Type>),
}

impl Type {
    /// `zone` is the server's.
    pub fn parse(text: &str, zone: &str) -> Option<Self> {
        Self::within(text, zone, 0)
    }

    fn within(text: &str, zone: &str, depth: usize) -> Option<Self> {
        let text = (depth < DEEPEST).then_some(text.trim())?;
        let (head, arguments) = match text.split_once('(') {
            Some((head, rest)) => (head, split(rest.strip_suffix(')')?)),
            None => (text, Vec::new()),
        };
        let inner = |text: &str| Self::within(text, zone, depth + 1);
        let zone_of = |named: &[&str]| Zone::new(named.first().map_or(zone, |name| name.trim_matches('\''))).ok();
        let wrapped = |inner: Self, kind: fn(Box<Self>) -> Kind| Self {
            name: format!("{head}({})", inner.name),
            kind: kind(inner.into()),
        };
        let kind = match (head, &arguments[..]) {
            ("LowCardinality", [stored]) | ("SimpleAggregateFunction", [_, stored]) => return inner(stored),
            ("Nullable", [value]) => return Some(wrapped(inner(value)?, Kind::Nullable)),
            ("Array", [element]) => return Some(wrapped(inner(element)?, Kind::Array)),
            ("Map" | "Tuple", parts) => {
                let (mut names, mut fields) = (Vec::new(), Vec::new());
                for part in parts {
                    let (label, ty) = part.split_at(label_length(part));
                    let field = inner(ty)?;
                    names.push(format!("{label}{}", field.name));
                    fields.push(field);
                }
                let tuple = Self { name: format!("{head}({})", names.join(", ")), kind: Kind::Tuple(fields) };
                return Some(if head == "Map" {
                    Self { name: tuple.name.clone(), kind: Kind::Array(tuple.into()) }
                } else {
                    tuple
                });
            }
            ("Bool", []) => Kind::Integer { bytes: 1, signed: false },
            ("Decimal", [precision, scale]) => {
                let precision = precision.parse().ok().filter(|&precision| precision <= 76)?;
                Kind::Decimal { precision, scale: scale.parse().ok().filter(|&scale| scale <= precision)? }
            }
            ("Float32", []) => Kind::Float32,
            ("Float64", []) => Kind::Float64,
            ("String", []) => Kind::String(None),
            ("FixedString", [length]) => Kind::String(Some(length.parse().ok()?)),
            ("UUID", []) => Kind::Uuid,
            ("IPv4" | "IPv6", []) => Kind::Ip { v6: head == "IPv6" },
            ("Enum8" | "Enum16", values) => {
                let value = |text: &&str| {
                    let (name, number) = text.rsplit_once('=')?;
                    Some((unquote(name.trim())?, number.trim().parse().ok()?))
                };
                Kind::Enum {
                    bytes: if head == "Enum8" { 1 } else { 2 },
                    values: values.iter().map(value).collect::<Option<_>>()?,
                }
            }
            ("Date" | "Date32", []) => Kind::Date { wide: head == "Date32" },
            ("DateTime", named) => Kind::DateTime { digits: None, zone: zone_of(named)? },
            ("DateTime64", [digits, named @ ..]) => Kind::DateTime {
                digits: Some(digits.parse().ok().filter(|&digits| digits <= 9)?),
                zone: zone_of(named)?,
            },
            (_, []) => {
                let bits: usize = head.trim_start_matches('U').strip_prefix("Int")?.parse().ok()?;
                Kind::Integer {
                    bytes: Some(bits / 8).filter(|bytes| (1..=32).contains(bytes))?,
                    signed: !head.starts_with('U'),
                }
            }
            _ => return None,
        };
        Some(Self { name: text.into(), kind })
    }
}

/// The length of the name, and the space, that a tuple's field may start with.
fn label_length(field: &str) -> usize {
    let end = match field.strip_prefix('`') {
        Some(rest) => rest.find("` ").map(|end| end + 2),
        None => field.find([' ', '(']).filter(|&end| field[end..].starts_with(' ')),
    };
    end.map_or(0, |end| end + 1)
}

/// Parts a list at the commas that are in no quotes or brackets.
pub(super) fn split(list: &str) -> Vec<&str> {
    let (mut depth, mut quote, mut is_escaped) = (0, None, false);
    let is_separator = |c: char| {
        match (quote, c) {
            _ if std::mem::take(&mut is_escaped) => {}
            (Some(_), '\\') => is_escaped = true,
            (Some(open), _) => quote = Some(open).filter(|&open| open != c),
            (None, '\'' | '`') => quote = Some(c),
            (None, '(') => depth += 1,
            (None, ')') => depth -= 1,
            (None, _) => return c == ',' && depth == 0,
        }
        false
    };
    list.split(is_separator).map(str::trim).collect()
}

/// The text of a string, or of a name with or without quotes.
pub(super) fn unquote(text: &str) -> Option<String> {
    let Some(quote) = text.chars().next().filter(|first| matches!(first, '\'' | '`')) else { return Some(text.into()) };
    let (mut chars, mut plain) = (text[1..].strip_suffix(quote)?.chars(), String::new());
    while let Some(c) = chars.next() {
        plain.push(match (c == '\\').then(|| chars.next()).flatten() {
            Some('n') => '\n',
            Some('t') => '\t',
            Some('r') => '\r',
            Some('0') => '\0',
            escaped => escaped.unwrap_or(c),
        });
    }
    Some(plain)
}

/// As a string with `'`, or as a name with a backtick.
pub(super) fn quoted(text: &str, quote: char) -> String {
    format!("{quote}{}{quote}", text.replace('\\', "\\\\").replace(quote, &format!("\\{quote}")))
}
