//! How entries lie in RocksDB. This is stored, so it never changes. Numbers in keys are big-endian.
//!
//! A key starts with the operator's state id (4 bytes) and the table's id (2 bytes): two bits for the shape, thirteen for
//! the table's number within the operator, and one that is set for the pages of lists and maps. Then, by shape:
//!
//! | Shape | Rest of the key |
//! | --- | --- |
//! | `Keyed` | hash, key |
//! | `Windowed` | time, hash, key |
//! | `Queued` | time, sort key, sequence number, hash |
//!
//! A value starts with a byte of flags. With bit 0, the time at which it expires follows (8 bytes, little-endian). With
//! bit 1, the number of its [era](crate::past) follows (4 bytes, little-endian); without, that is 0. The rows of a list
//! and the entries of a map have only an expiry.

use freshet_data::KeyHash;
use smallvec::SmallVec;

use crate::take_bytes;

/// The start of every key of a table, or of one window of it.
pub(crate) type Prefix = SmallVec<u8, 16>;

pub(crate) const TABLE_PREFIX: usize = 6;
pub(crate) const MAX_TABLES: u32 = 1 << 13;
pub(crate) const NEVER: i64 = i64::MAX;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    Keyed,
    Windowed,
    Queued,
}

impl Shape {
    pub(crate) fn of(key: &[u8]) -> Self {
        match key[4] >> 6 {
            0 => Self::Keyed,
            1 => Self::Windowed,
            _ => Self::Queued,
        }
    }
}

pub(crate) fn table_prefix(operator: u32, shape: Shape, number: u32, part: u8) -> Prefix {
    let table = (shape as u16) << 14 | (number as u16) << 1 | u16::from(part);
    operator.to_be_bytes().into_iter().chain(table.to_be_bytes()).collect()
}

/// The state id that a key or a table's prefix starts with.
pub(crate) fn operator_of(mut key: &[u8]) -> u32 {
    take_bytes(&mut key).map_or(0, u32::from_be_bytes)
}

/// The least key above every key that starts with `prefix`, whose state id is never all ones.
pub(crate) fn after(prefix: &[u8]) -> Vec<u8> {
    let mut end = prefix.to_vec();
    while end.pop_if(|last| *last == u8::MAX).is_some() {}
    if let Some(last) = end.last_mut() {
        *last += 1;
    }
    end
}

pub(crate) fn hash_of(key: &[u8]) -> Option<KeyHash> {
    let hash = match Shape::of(key) {
        Shape::Keyed => key.get(TABLE_PREFIX..)?.first_chunk(),
        Shape::Windowed => key.get(TABLE_PREFIX + 8..)?.first_chunk(),
        Shape::Queued => key.last_chunk(),
    };
    hash.map(|hash| KeyHash(u64::from_be_bytes(*hash)))
}

#[inline]
pub(crate) fn put_expiry(out: &mut Vec<u8>, expires: i64) {
    out.push((expires != NEVER).into());
    if expires != NEVER {
        out.extend_from_slice(&expires.to_le_bytes());
    }
}

#[inline]
pub(crate) fn put_header(out: &mut Vec<u8>, expires: i64, era: u32) {
    let flags = out.len();
    put_expiry(out, expires);
    if era > 0 {
        out[flags] |= 2;
        out.extend_from_slice(&era.to_le_bytes());
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Value<'a> {
    pub(crate) expires: i64,
    pub(crate) era: u32,
    pub(crate) bytes: &'a [u8],
}

impl<'a> Value<'a> {
    #[inline]
    pub(crate) fn read(mut bytes: &'a [u8]) -> Option<Self> {
        let [flags] = take_bytes(&mut bytes)?;
        let expires = if flags & 1 == 0 { NEVER } else { i64::from_le_bytes(take_bytes(&mut bytes)?) };
        let era = if flags & 2 == 0 { 0 } else { u32::from_le_bytes(take_bytes(&mut bytes)?) };
        Some(Self { expires, era, bytes })
    }
}

/// When a row or an entry expires, and the rest of it.
#[inline]
pub(crate) fn split_expiry(value: &[u8]) -> Option<(i64, &[u8])> {
    match value.split_first()? {
        (0, rest) => Some((NEVER, rest)),
        (_, rest) => rest.split_first_chunk().map(|(expires, rest)| (i64::from_le_bytes(*expires), rest)),
    }
}
