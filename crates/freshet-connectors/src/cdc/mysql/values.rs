//! Values in the binlog's row images, and their text as `SELECT` would give it.

use encoding_rs::Encoding;
use freshet_data::{Error, Result, TypeKind};
use freshet_expr::text::{self, Timestamp};
use mysql_async::consts::ColumnType::{self, *};

use super::json;
use crate::cdc::reading::Reading;
use crate::database::{Form, Stored, TableName};

/// The bytes of a group of a decimal's digits, by their number.
const DIGIT_BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

/// How the log holds a column.
#[derive(Clone, Copy)]
pub(super) struct Logged {
    ty: ColumnType,
    details: [u8; 2],
    size: Size,
}

#[derive(Clone, Copy)]
enum Size {
    Fixed(usize),
    /// So many bytes give it.
    Counted(usize),
}

impl Logged {
    /// `None` for a type whose size is not known.
    pub fn new(ty: ColumnType, details: &[u8]) -> Option<Self> {
        let details = [0, 1].map(|at| details.get(at).copied().unwrap_or(0));
        let [first, second] = details.map(usize::from);
        let size = match ty {
            MYSQL_TYPE_TINY | MYSQL_TYPE_YEAR => Size::Fixed(1),
            MYSQL_TYPE_SHORT => Size::Fixed(2),
            MYSQL_TYPE_INT24 | MYSQL_TYPE_NEWDATE => Size::Fixed(3),
            MYSQL_TYPE_LONG | MYSQL_TYPE_FLOAT => Size::Fixed(4),
            MYSQL_TYPE_LONGLONG | MYSQL_TYPE_DOUBLE => Size::Fixed(8),
            MYSQL_TYPE_TIME2 if first <= 6 => Size::Fixed(3 + first.div_ceil(2)),
            MYSQL_TYPE_TIMESTAMP2 if first <= 6 => Size::Fixed(4 + first.div_ceil(2)),
            MYSQL_TYPE_DATETIME2 if first <= 6 => Size::Fixed(5 + first.div_ceil(2)),
            MYSQL_TYPE_NEWDECIMAL => Size::Fixed(
                [first.checked_sub(second)?, second]
                    .iter()
                    .map(|digits| digits / 9 * 4 + DIGIT_BYTES[digits % 9])
                    .sum(),
            ),
            MYSQL_TYPE_BIT => Size::Fixed(second + first.div_ceil(8)),
            MYSQL_TYPE_ENUM | MYSQL_TYPE_SET => Size::Fixed(second),
            // Two bits of the first byte, inverted, are the high bits of the greatest length.
            MYSQL_TYPE_STRING => Size::Counted(if first & 0x30 == 0x30 { 1 } else { 2 }),
            MYSQL_TYPE_VARCHAR => Size::Counted(if second == 0 { 1 } else { 2 }),
            MYSQL_TYPE_BLOB | MYSQL_TYPE_GEOMETRY | MYSQL_TYPE_JSON | MYSQL_TYPE_VECTOR => Size::Counted(first),
            _ => return None,
        };
        Some(Self { ty, details, size })
    }

    #[inline]
    pub fn take<'a>(&self, row: &mut Reading<'a>) -> Result<&'a [u8]> {
        let size = match self.size {
            Size::Fixed(size) => size,
            Size::Counted(bytes) => row.little(bytes)? as usize,
        };
        row.bytes(size)
    }

    /// Whether `column` could be this one, or this one widened since.
    pub fn agrees_with(&self, column: &Stored) -> bool {
        let base = column.base.as_str();
        match self.ty {
            MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG | MYSQL_TYPE_LONGLONG => {
                ["tinyint", "smallint", "mediumint", "int", "bigint"].contains(&base)
            }
            MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE => column.kind.is_floating(),
            MYSQL_TYPE_YEAR => base == "year",
            MYSQL_TYPE_NEWDATE => base == "date",
            MYSQL_TYPE_TIME2 => base == "time",
            MYSQL_TYPE_TIMESTAMP2 => base == "timestamp",
            MYSQL_TYPE_DATETIME2 => base == "datetime",
            MYSQL_TYPE_NEWDECIMAL => base == "decimal",
            MYSQL_TYPE_BIT => base == "bit",
            MYSQL_TYPE_ENUM => base == "enum",
            MYSQL_TYPE_SET => base == "set",
            MYSQL_TYPE_JSON => base == "json",
            _ => {
                (column.kind.is_text() || column.kind.is_binary())
                    && !["decimal", "enum", "json", "bit"].contains(&base)
            }
        }
    }
}

/// What the log leaves out about a column.
pub(super) struct Spelling {
    unsigned: bool,
    is_flag: bool,
    /// A `BINARY` is logged without the zeros that fill it.
    least_bytes: usize,
    /// `None` for UTF-8 and for bytes.
    encoding: Option<&'static Encoding>,
    labels: Vec<String>,
}

impl Spelling {
    pub fn new(column: &Stored, table: &TableName) -> Result<Self> {
        let refuse = |what: &str| {
            Error::failed(format!("column \"{}\" of {table} cannot be captured: it is {what}", column.name))
        };
        let has_labels = matches!(column.form, Form::Enum | Form::Set);
        let encoding = match column.charset.as_str() {
            _ if column.form == Form::Other && column.base != "json" => return Err(refuse(&column.shown)),
            // The server shows a character of four bytes in a label as a question mark.
            "utf8mb4" if has_labels && column.shown.contains('?') => {
                return Err(refuse(&format!("{}, and the server does not tell what a '?' stands for", column.shown)));
            }
            "" | "binary" | "ascii" | "utf8" | "utf8mb3" | "utf8mb4" => None,
            _ if has_labels => None,
            name => Some(
                Encoding::for_label(name.as_bytes()).ok_or_else(|| refuse(&format!("in the character set {name}")))?,
            ),
        };
        Ok(Self {
            unsigned: column.shown.contains(" unsigned"),
            is_flag: column.kind == TypeKind::Boolean,
            least_bytes: if let TypeKind::Binary(length) = column.kind { length as usize } else { 0 },
            encoding,
            labels: if has_labels { labels(&column.shown) } else { Vec::new() },
        })
    }

    pub fn write(&self, logged: &Logged, value: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let (mut reading, digits) = (Reading(value), logged.details[0]);
        let label = |index: usize| {
            self.labels
                .get(index)
                .map(String::as_bytes)
                .ok_or_else(|| Error::failed("a value's label has been removed since"))
        };
        match logged.ty {
            MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG | MYSQL_TYPE_LONGLONG => {
                let (number, spare) = (reading.little(value.len())?, 64 - 8 * value.len());
                match self.unsigned {
                    true => text::write_decimal(out, number.into(), 0),
                    false => text::write_int(out, ((number << spare) as i64) >> spare),
                }
            }
            MYSQL_TYPE_FLOAT => text::write_double(out, f32::from_bits(reading.little(4)? as u32).into()),
            MYSQL_TYPE_DOUBLE => text::write_double(out, f64::from_bits(reading.little(8)?)),
            MYSQL_TYPE_NEWDECIMAL => write_decimal(out, value, digits, logged.details[1])?,
            MYSQL_TYPE_YEAR => {
                text::write_int(out, reading.byte().map(|year| if year == 0 { 0 } else { 1900 + i64::from(year) })?)
            }
            MYSQL_TYPE_NEWDATE => {
                let date = reading.little(3)?;
                write_fields(out, [(date >> 9, 4), (date >> 5 & 15, 2), (date & 31, 2)], b'-');
            }
            MYSQL_TYPE_DATETIME2 => {
                let whole = reading.big(5)? & ((1 << 39) - 1);
                write_fields(out, [((whole >> 22) / 13, 4), ((whole >> 22) % 13, 2), (whole >> 17 & 31, 2)], b'-');
                out.push(b' ');
                write_clock(out, whole & ((1 << 17) - 1));
                write_fraction(out, reading.big(value.len() - 5)?, digits);
            }
            MYSQL_TYPE_TIMESTAMP2 => {
                match reading.big(4)? as i64 {
                    0 => out.extend_from_slice(b"0000-00-00 00:00:00"),
                    seconds => text::write_timestamp(out, Timestamp::from_millis(seconds * 1000), 0, b' '),
                }
                write_fraction(out, reading.big(value.len() - 4)?, digits);
            }
            MYSQL_TYPE_TIME2 => {
                let (time, fraction_bits) =
                    (reading.big(value.len())? as i64 - (1 << (8 * value.len() - 1)), 8 * (value.len() - 3));
                out.extend((time < 0).then_some(b'-'));
                write_clock(out, time.unsigned_abs() >> fraction_bits);
                write_fraction(out, time.unsigned_abs() & ((1 << fraction_bits) - 1), digits);
            }
            MYSQL_TYPE_BIT if self.is_flag => out.push(b'0' + (reading.byte()? & 1)),
            MYSQL_TYPE_ENUM => {
                let index = (reading.little(value.len())? as usize).checked_sub(1);
                out.extend_from_slice(index.map(label).transpose()?.unwrap_or_default());
            }
            MYSQL_TYPE_SET => {
                let bits = reading.little(value.len())?;
                out.extend(
                    (0..64).filter(|bit| bits >> bit & 1 == 1).map(label).collect::<Result<Vec<_>>>()?.join(&b','),
                );
            }
            MYSQL_TYPE_JSON => json::write(out, value).map_err(|_| Reading::broken())?,
            _ => match self.encoding {
                Some(encoding) => out.extend_from_slice(encoding.decode_without_bom_handling(value).0.as_bytes()),
                None => {
                    out.extend_from_slice(value);
                    out.resize(out.len() + self.least_bytes.saturating_sub(value.len()), 0);
                }
            },
        }
        Ok(())
    }
}

/// Of a type such as `enum('a','it''s')`.
fn labels(shown: &str) -> Vec<String> {
    let (mut labels, mut chars) = (Vec::new(), shown.chars().peekable());
    while chars.any(|c| c == '\'') {
        let mut label = String::new();
        while let Some(c) = chars.next() {
            label.push(match c {
                '\'' if chars.next_if_eq(&'\'').is_none() => break,
                '\\' => match chars.next() {
                    Some('n') => '\n',
                    Some('r') => '\r',
                    Some('0') => '\0',
                    other => other.unwrap_or(c),
                },
                _ => c,
            });
        }
        labels.push(label);
    }
    labels
}

/// With zeros in front, up to `width`.
fn write_digits(out: &mut Vec<u8>, number: u64, width: usize) {
    out.resize(out.len() + width.saturating_sub(number.checked_ilog10().unwrap_or(0) as usize + 1), b'0');
    text::write_int(out, number as i64);
}

fn write_fields(out: &mut Vec<u8>, fields: [(u64, usize); 3], separator: u8) {
    for (number, width) in fields {
        write_digits(out, number, width);
        out.push(separator);
    }
    out.pop();
}

fn write_clock(out: &mut Vec<u8>, time: u64) {
    write_fields(out, [(time >> 12, 2), (time >> 6 & 63, 2), (time & 63, 2)], b':');
}

/// `fraction` has an even number of digits.
fn write_fraction(out: &mut Vec<u8>, fraction: u64, digits: u8) {
    if digits > 0 {
        out.push(b'.');
        write_digits(out, if digits % 2 == 1 { fraction / 10 } else { fraction }, digits.into());
    }
}

/// Digits lie in groups of nine from the point outwards. The first bit is flipped, and all are for a negative number.
pub(super) fn write_decimal(out: &mut Vec<u8>, value: &[u8], precision: u8, scale: u8) -> Result<()> {
    let negative = value.first().is_some_and(|first| first & 0x80 == 0);
    let (mut reading, whole, scale) =
        (Reading(value), usize::from(precision.saturating_sub(scale)), usize::from(scale));
    let mut write_group = |out: &mut Vec<u8>, digits: usize| {
        let (is_first, bits) = (reading.0.len() == value.len(), 8 * DIGIT_BYTES[digits]);
        if digits > 0 {
            let flipped = (if negative { (1 << bits) - 1 } else { 0 }) ^ (u64::from(is_first) << (bits - 1));
            write_digits(out, reading.big(bits / 8)? ^ flipped, digits);
        }
        Ok::<_, Error>(())
    };
    out.extend(negative.then_some(b'-'));
    let start = out.len();
    out.push(b'0');
    std::iter::once(whole % 9)
        .chain(std::iter::repeat_n(9, whole / 9))
        .try_for_each(|digits| write_group(out, digits))?;
    let zeros = out[start..out.len() - 1].iter().take_while(|digit| **digit == b'0').count();
    out.drain(start..start + zeros);
    out.extend((scale > 0).then_some(b'.'));
    std::iter::repeat_n(9, scale / 9).chain([scale % 9]).try_for_each(|digits| write_group(out, digits))
}

/// For the fuzz targets: reads a column's type, its details and a value, as a column that `traits` describes.
pub fn fuzz_binlog_value(traits: u8, bytes: &[u8]) {
    let [ty, first, second, ref row @ ..] = *bytes else { return };
    let Some(logged) = ColumnType::try_from(ty).ok().and_then(|ty| Logged::new(ty, &[first, second])) else { return };
    let spelling = Spelling {
        unsigned: traits & 1 == 1,
        is_flag: traits & 2 == 2,
        least_bytes: 4,
        encoding: (traits & 4 == 4).then_some(encoding_rs::GBK),
        labels: labels(&String::from_utf8_lossy(row)),
    };
    drop(logged.take(&mut Reading(row)).and_then(|value| spelling.write(&logged, value, &mut Vec::new())));
}
