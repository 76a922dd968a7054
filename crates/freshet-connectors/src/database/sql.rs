//! Writes SQL. Every name and value in a statement passes through here, and is quoted or proved to be a number.
//!
//! Both sessions are set up so that a backslash in a string means only itself.

use std::ops::Range;

use freshet_data::TypeKind;
use freshet_expr::text::write_decimal;

use super::{Cells, Decoder, Dialect, Encoder, Form, Stored};

impl Dialect {
    pub fn name(self, name: &str) -> String {
        let quote = if self == Self::Postgres { "\"" } else { "`" };
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    pub fn text(self, text: &str) -> String {
        let mut out = Vec::new();
        write_text(&mut out, text.as_bytes());
        String::from_utf8_lossy_owned(out)
    }

    /// What to select for a column.
    fn selected(self, column: &Stored) -> String {
        let name = self.name(&column.name);
        match column.kind {
            // MySQL shows only six digits of a FLOAT, and a BIT as a byte.
            TypeKind::Float | TypeKind::Double if self == Self::Mysql => format!("{name} + 0e0"),
            TypeKind::Boolean if column.base == "bit" => format!("{name} + 0"),
            _ => name,
        }
    }

    /// What to sort by, so that the order agrees with comparisons to an [`Self::operand`].
    fn sorted(self, column: &Stored) -> String {
        let name = self.name(&column.name);
        if matches!(column.form, Form::Enum | Form::Set) { format!("CONCAT({name})") } else { name }
    }

    /// A value that compares as the column's own do. `None` if the column cannot hold it.
    pub fn operand(self, column: &Stored, value: &[u8]) -> Option<String> {
        let mut out = Vec::new();
        if self == Self::Mysql {
            write_mysql_value(&mut out, column, value);
            let literal = String::from_utf8(out).ok()?;
            // In a row, MySQL would compare it as text.
            if matches!(column.kind, TypeKind::Time(_)) {
                return Some(format!("CAST({literal} AS TIME(6))"));
            }
            if column.collation.is_empty() || column.charset == "binary" {
                return Some(literal);
            }
            let (charset, collation) = (self.name(&column.charset), self.name(&column.collation));
            return Some(format!("CONVERT({literal} USING {charset}) COLLATE {collation}"));
        }
        let text = str::from_utf8(value).ok().filter(|text| !text.contains('\0'))?;
        let is_uuid = || {
            let fits = |(at, byte): (usize, u8)| {
                if [8, 13, 18, 23].contains(&at) { byte == b'-' } else { byte.is_ascii_hexdigit() }
            };
            text.len() == 36 && text.bytes().enumerate().all(fits)
        };
        match column.form {
            Form::Uuid if column.kind.is_text() && !is_uuid() => None,
            // Bare, since a cast would fail for one that is out of the column's range.
            _ if column.is_exact_number() && is_number(value) => Some(text.to_owned()),
            _ if column.is_exact_number() && !["NaN", "Infinity", "-Infinity"].contains(&text) => None,
            _ if column.collation.is_empty() => Some(format!("{}::{}", self.text(text), column.base)),
            _ => Some(format!("{}::{} COLLATE {}", self.text(text), column.base, column.collation)),
        }
    }

    /// One side of a test for equality, and the other for any value. The test holds at least where the two are spelt
    /// alike.
    pub fn equated(self, column: &Stored) -> (String, impl Fn(&[u8]) -> Option<String>) {
        // Such a type may have no equality, and refuses text that is no value of it.
        let as_text = column.form == Form::Other;
        let name = self.name(&column.name);
        let has_year = column.kind.is_timestamp() || column.kind == TypeKind::Date;
        let operand = move |value: &[u8]| match value {
            _ if as_text => str::from_utf8(value).ok().filter(|text| !text.contains('\0')).map(|text| self.text(text)),
            [b'0', b'0', b'0', b'0', ..] | [b'-', ..] | [_, _, _, _, b'0'..=b'9', ..] if has_year => None,
            _ => self.operand(column, value),
        };
        (
            if as_text && (self == Self::Postgres || column.base == "json") { format!("CONCAT({name})") } else { name },
            operand,
        )
    }
}

impl Stored {
    /// Whether it is text, which its collation may find equal to other text.
    pub fn is_collated(&self) -> bool {
        self.kind.is_text() && matches!(self.form, Form::Plain | Form::Padded)
    }

    fn is_exact_number(&self) -> bool {
        let is_number = self.kind.is_numeric() && !self.kind.is_floating();
        is_number || (self.form == Form::LongNumber && !self.kind.is_nested())
    }
}

impl Encoder {
    /// A condition that holds at least for the rows that have one of `keys`: each is the values for one of `places`.
    pub fn among(&self, places: &[usize], keys: &[Cells], rows: Range<usize>) -> String {
        self.listed(places.iter().map(|&place| self.schema.dialect.equated(&self.schema.columns[place])), keys, rows)
    }

    /// For MySQL: as [`Self::among`], but text must be spelt alike. It uses no index.
    pub fn exactly_among(&self, places: &[usize], keys: &[Cells], rows: Range<usize>) -> String {
        let sides = places.iter().map(|&place| {
            let column = &self.schema.columns[place];
            let (name, operand) = Dialect::Mysql.equated(column);
            let exact = move |value: &[u8]| {
                if !column.is_collated() {
                    return operand(value);
                }
                // A CHAR keeps no spaces at its end.
                let spaces = value.iter().rev().take_while(|byte| **byte == b' ' && column.base == "char").count();
                let mut hex = Vec::new();
                write_hex(&mut hex, &value[..value.len() - spaces]);
                Some(format!("X'{}'", String::from_utf8_lossy(&hex)))
            };
            (if column.is_collated() { format!("CAST(CONVERT({name} USING utf8mb4) AS BINARY)") } else { name }, exact)
        });
        self.listed(sides, keys, rows)
    }

    fn listed(
        &self,
        sides: impl Iterator<Item = (String, impl Fn(&[u8]) -> Option<String>)>,
        keys: &[Cells],
        rows: Range<usize>,
    ) -> String {
        let dialect = self.schema.dialect;
        let (names, operands): (Vec<_>, Vec<_>) = sides.unzip();
        let key = |row| {
            let values = operands.iter().zip(keys).map(|(operand, cells)| operand(cells.get(row, 0)?));
            let mut values = values.collect::<Option<Vec<_>>>()?;
            if values.len() == 1 { values.pop() } else { Some(format!("({})", values.join(", "))) }
        };
        let mut list: Vec<_> = rows.filter_map(key).collect();
        if dialect == Dialect::Mysql && list.len() == 1 {
            // MariaDB reads the whole table to delete by a list of one row.
            list.push(list[0].clone());
        }
        // PostgreSQL would turn a plain list of rows into a chain of ORs.
        let values = if dialect == Dialect::Postgres && names.len() > 1 { "VALUES " } else { "" };
        if list.is_empty() {
            "FALSE".into()
        } else {
            format!("({}) IN ({values}{})", names.join(", "), list.join(", "))
        }
    }
}

/// The values of a row's key, as the server spells them.
pub(crate) type Key = Vec<Vec<u8>>;

impl Decoder {
    pub fn select(&self, only: bool, conditions: &[String]) -> String {
        let dialect = self.schema.dialect;
        let columns: Vec<_> = self.stored().map(|column| dialect.selected(column)).collect();
        let columns = if columns.is_empty() { "1".into() } else { columns.join(", ") };
        let only = if only && dialect == Dialect::Postgres { "ONLY " } else { "" };
        let filter = if conditions.is_empty() { String::new() } else { format!(" WHERE {}", conditions.join(" AND ")) };
        format!("SELECT {columns} FROM {only}{}{filter}", self.schema.table.quoted(dialect))
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Stored> {
        self.key.iter().map(|&cell| &self.schema.columns[self.cells[cell]])
    }

    /// The key, as `ORDER BY` takes it.
    pub fn order(&self) -> String {
        self.key_columns().map(|column| self.schema.dialect.sorted(column)).collect::<Vec<_>>().join(", ")
    }

    /// A key that the server gave, as a row that compares in that order.
    pub fn row_of(&self, key: &Key) -> String {
        let operand =
            |(column, value): (_, &Vec<u8>)| self.schema.dialect.operand(column, value).unwrap_or("NULL".into());
        format!("({})", self.key_columns().zip(key).map(operand).collect::<Vec<_>>().join(", "))
    }

    /// The condition for the rows that follow `key`.
    pub fn after(&self, key: &Key) -> String {
        // MySQL enters an index only by the first column's own bound.
        let (dialect, first) = (self.schema.dialect, self.key_columns().zip(key).next());
        let bound = first.and_then(|(column, value)| Some((dialect.sorted(column), dialect.operand(column, value)?)));
        let bound = bound.map(|(name, value)| format!("{name} >= {value} AND ")).unwrap_or_default();
        format!("{bound}({}) > {}", self.order(), self.row_of(key))
    }
}

fn is_number(text: &[u8]) -> bool {
    let is_digits = |part: &[u8]| !part.is_empty() && part.iter().all(u8::is_ascii_digit);
    text.strip_prefix(b"-").unwrap_or(text).splitn(2, |byte| *byte == b'.').all(is_digits)
}

fn write_text(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'\'');
    let mut start = 0;
    for quote in memchr::memchr_iter(b'\'', text) {
        out.extend_from_slice(&text[start..=quote]);
        start = quote;
    }
    out.extend_from_slice(&text[start..]);
    out.push(b'\'');
}

pub(super) fn write_hex(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend(
        bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|digit| b"0123456789abcdef"[usize::from(digit)]),
    );
}

pub(crate) fn write_mysql_value(out: &mut Vec<u8>, column: &Stored, value: &[u8]) {
    if column.kind.is_binary() && column.base == "bit" && value.len() <= 8 {
        // MariaDB finds no bits equal to a string.
        write_decimal(out, value.iter().fold(0, |number, &byte| number << 8 | i128::from(byte)), 0);
    } else if column.kind.is_binary() {
        out.extend_from_slice(b"X'");
        write_hex(out, value);
        out.push(b'\'');
    } else if (column.is_exact_number() || column.kind == TypeKind::Boolean) && is_number(value) {
        // In quotes it would be compared as a DOUBLE.
        out.extend_from_slice(value);
    } else {
        write_text(out, value);
    }
}
