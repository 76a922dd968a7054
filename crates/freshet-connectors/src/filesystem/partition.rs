//! Hive-style partition folders, `key=value`. Escaping keeps any key or value within one folder name.

use arrow_array::Array;
use freshet_data::{Column, Error, Field, Result};
use freshet_expr::Zone;
use percent_encoding::percent_decode;

use super::FileTable;
use crate::format::java;
use crate::format::parse::{Parser, Texts};

/// The value in the innermost part of `folder` that is named after `key`.
pub fn value(folder: &str, key: &str) -> Option<Vec<u8>> {
    folder.rsplit('/').find_map(|part| {
        let (name, value) = part.split_once('=')?;
        percent_decode(name.as_bytes()).eq(key.bytes()).then(|| percent_decode(value.as_bytes()).collect())
    })
}

/// The value of `key` for the rows in `folder`, as a column of one row.
pub fn column(table: &FileTable, folder: &str, key: &Field, zone: &Zone) -> Result<Column> {
    struct One(Option<Vec<u8>>);
    impl Texts for One {
        const BLANK_IS_NULL: bool = true;
        fn len(&self) -> usize {
            1
        }
        fn text(&mut self, _row: usize) -> Option<&[u8]> {
            self.0.as_deref()
        }
        fn offset(&self, _row: usize) -> usize {
            0
        }
    }
    let text = value(folder, &key.name).filter(|text| text != table.default_partition.as_bytes());
    let place = format!("partition \"{}\"", key.name);
    let column = Parser::new(false, zone.clone()).column(&key.ty.kind, &mut One(text));
    match column.map_err(|bad| bad.error) {
        Ok(column) if column.is_valid(0) || key.ty.nullable => Ok(column),
        Ok(_) => Err(Error::failed("there is no value, but the column is NOT NULL").context(place)),
        Err(error) => Err(error.with_hint("correct the folder's name or the column's type").context(place)),
    }
}

/// The folder of a row, from the table's own. `keys` are its first partition columns.
pub fn folder(table: &FileTable, keys: &[Column], row: usize) -> String {
    let (mut out, mut text) = (Vec::new(), Vec::new());
    for (field, column) in table.partition_keys.iter().map(|&key| &table.columns[key]).zip(keys) {
        text.clear();
        if column.is_valid(row) {
            java::value(column, &field.ty.kind)(row, &mut text);
        }
        out.extend((!out.is_empty()).then_some(b'/'));
        escape(field.name.as_bytes(), &mut out);
        out.push(b'=');
        escape(if text.is_empty() { table.default_partition.as_bytes() } else { &text }, &mut out);
    }
    String::from_utf8_lossy_owned(out)
}

/// What [`folder`] gives for the values in `spelt`, if that has each of the first keys.
pub fn respell(table: &FileTable, spelt: &str, zone: &Zone) -> Option<String> {
    let keys = table.partition_keys.iter().take(spelt.split('/').count()).map(|&key| &table.columns[key]);
    let keys = keys.map(|key| value(spelt, &key.name).and_then(|_| column(table, spelt, key, zone).ok()));
    Some(folder(table, &keys.collect::<Option<Vec<_>>>()?, 0))
}

fn escape(text: &[u8], out: &mut Vec<u8>) {
    for &byte in text {
        match byte {
            ..b' '
            | 0x7f
            | b'"'
            | b'#'
            | b'%'
            | b'\''
            | b'*'
            | b'/'
            | b':'
            | b'='
            | b'?'
            | b'\\'
            | b'{'
            | b'}'
            | b'['
            | b']'
            | b'^' => {
                out.extend_from_slice(percent_encoding::percent_encode_byte(byte).as_bytes());
            }
            _ => out.push(byte),
        }
    }
}
