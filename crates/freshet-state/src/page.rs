//! One page of a sorted map.
//!
//! An entry is the lengths of its key and of the rest (4 bytes each, little-endian), the key, and then an expiry and the
//! value, as a stored value is. A page is stored as its entries in order. In memory they lie in order of arrival, and
//! only `places` is sorted, so an insert moves no entry, and a search reads few.

use std::ops::Range;

use smallvec::SmallVec;

use crate::Cell;
use crate::frozen::take_entry;
use crate::layout::{put_expiry, split_expiry};

const MAX_ENTRIES: usize = 256;
const MAX_BYTES: usize = 8192;
const LENGTHS: usize = 8;

#[derive(Default)]
pub(crate) struct Page {
    bytes: Vec<u8>,
    places: SmallVec<Place, 2>,
    garbage: u32,
    /// All keys start with this many bytes that are the same.
    common: u32,
}

#[derive(Clone, Copy)]
struct Place {
    /// The four bytes of the key that follow the common ones.
    head: u32,
    start: u32,
}

#[inline]
fn head(key: &[u8], common: u32) -> u32 {
    let rest = key.get(common as usize..).unwrap_or_default();
    let padded = || std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0));
    u32::from_be_bytes(rest.first_chunk().copied().unwrap_or_else(padded))
}

/// How many bytes both start with.
#[inline]
pub(crate) fn shared(a: &[u8], b: &[u8]) -> usize {
    let mut at = 0;
    for (a, b) in a.as_chunks().0.iter().zip(b.as_chunks().0) {
        let differences = u64::from_le_bytes(*a) ^ u64::from_le_bytes(*b);
        if differences != 0 {
            return at + differences.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + a[at..].iter().zip(&b[at..]).take_while(|(a, b)| a == b).count()
}

impl Page {
    pub(crate) fn len(&self) -> usize {
        self.places.len()
    }

    /// An entry's key, and the rest of it.
    #[inline]
    fn parts(&self, place: Place) -> (&[u8], &[u8]) {
        take_entry(&mut &self.bytes[place.start as usize..]).expect("entries are checked when a page is loaded")
    }

    #[inline]
    fn span(&self, place: Place) -> Range<usize> {
        let (key, rest) = self.parts(place);
        place.start as usize..place.start as usize + LENGTHS + key.len() + rest.len()
    }

    #[inline]
    pub(crate) fn key(&self, at: usize) -> &[u8] {
        self.parts(self.places[at]).0
    }

    /// The entry's key and value, unless it has expired.
    #[inline]
    pub(crate) fn entry(&self, at: usize, now: i64) -> Option<(&[u8], &[u8])> {
        let (key, rest) = self.parts(self.places[at]);
        split_expiry(rest).filter(|&(expires, _)| expires > now).map(|(_, value)| (key, value))
    }

    /// Each entry's key, expiry and value.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Option<(&[u8], i64, &[u8])>> {
        let parts = self.places.iter().map(|&place| self.parts(place));
        parts.map(|(key, rest)| split_expiry(rest).map(|(expires, value)| (key, expires, value)))
    }

    /// The position of `key`, or where it would go.
    #[inline]
    pub(crate) fn search(&self, key: &[u8]) -> Result<usize, usize> {
        let Some(&last) = self.places.last() else { return Err(0) };
        let last = self.parts(last).0;
        let same = shared(key, last);
        match key.get(same).cmp(&last.get(same)) {
            std::cmp::Ordering::Greater => return Err(self.len()),
            _ if same < self.common as usize => return Err(0),
            _ => {}
        }
        let head = head(key, self.common);
        let first = self.places.partition_point(|place| place.head < head);
        let alike = &self.places[first..];
        let alike = &alike[..match alike.get(1) {
            Some(second) if second.head == head => alike.partition_point(|place| place.head == head),
            _ => (alike[0].head == head).into(),
        }];
        alike.binary_search_by(|&place| self.parts(place).0.cmp(key)).map(|at| first + at).map_err(|at| first + at)
    }

    /// How many entries are below `key`.
    #[inline]
    pub(crate) fn below(&self, key: &[u8]) -> usize {
        if key.is_empty() { 0 } else { self.search(key).unwrap_or_else(|at| at) }
    }

    /// Replaces or adds the entry at the `place` that [`Page::search`] gave.
    pub(crate) fn put(&mut self, place: Result<usize, usize>, key: &[u8], expires: i64, value: &[u8]) {
        let room = LENGTHS + 9 + key.len() + value.len();
        if self.bytes.capacity() - self.bytes.len() < room && self.garbage as usize > self.bytes.len() / 8 {
            self.compact();
        }
        match self.places.last().map(|&last| shared(key, self.parts(last).0) as u32) {
            None => self.common = key.len() as u32,
            Some(common) if common < self.common => self.set_common(common),
            Some(_) => {}
        }
        let start = self.bytes.len();
        self.bytes.reserve(room);
        self.bytes.extend_from_slice(&(key.len() as u64).to_le_bytes());
        self.bytes.extend_from_slice(key);
        put_expiry(&mut self.bytes, expires);
        self.bytes.extend_from_slice(value);
        let rest = self.bytes.len() - start - LENGTHS - key.len();
        self.bytes[start + 4..start + LENGTHS].copy_from_slice(&(rest as u32).to_le_bytes());
        let new = Place { head: head(key, self.common), start: start as u32 };
        match place {
            Err(at) => self.places.insert(at, new),
            Ok(at) if self.span(self.places[at]).len() == self.bytes.len() - start => {
                self.bytes.copy_within(start.., self.places[at].start as usize);
                self.bytes.truncate(start);
            }
            Ok(at) => {
                self.places.insert(at, new);
                self.remove(at + 1..at + 2);
            }
        }
    }

    fn set_common(&mut self, common: u32) {
        self.common = common;
        for at in 0..self.len() {
            self.places[at].head = head(self.key(at), common);
        }
    }

    pub(crate) fn remove(&mut self, entries: Range<usize>) {
        if entries.len() == self.len() {
            *self = Self::default();
        } else if !entries.is_empty() {
            self.garbage +=
                self.places[entries.clone()].iter().map(|&place| self.span(place).len() as u32).sum::<u32>();
            self.places.drain(entries);
            let live = self.bytes.len() - self.garbage as usize;
            if self.bytes.capacity() > 4 * live.max(64) {
                *self = self.copy(0..self.len(), i64::MIN);
            }
        }
    }

    /// Drops the bytes of removed entries: in place if the rest came in order, as those of a queue do.
    fn compact(&mut self) {
        if !self.places.is_sorted_by_key(|place| place.start) {
            *self = self.copy(0..self.len(), i64::MIN);
            return;
        }
        let mut end = 0;
        for at in 0..self.len() {
            let span = self.span(self.places[at]);
            self.places[at].start = end as u32;
            self.bytes.copy_within(span.clone(), end);
            end += span.len();
        }
        self.bytes.truncate(end);
        self.garbage = 0;
    }

    pub(crate) fn is_full(&self) -> bool {
        self.len() > MAX_ENTRIES || self.len() > 4 && self.bytes.len() - self.garbage as usize > MAX_BYTES
    }

    /// A page of those of `entries` that have not expired, with room for a few more.
    pub(crate) fn copy(&self, entries: Range<usize>, now: i64) -> Self {
        // With no time given, every entry keeps its position.
        let is_live = |&at: &usize| now == i64::MIN || self.entry(at, now).is_some();
        let live = || entries.clone().filter(is_live).map(|at| self.span(self.places[at]));
        let size: usize = live().map(|span| span.len()).sum();
        let mut bytes = Vec::with_capacity(size + size / 4);
        live().for_each(|span| bytes.extend_from_slice(&self.bytes[span]));
        Self::of(bytes).expect("whole entries were copied")
    }

    /// `bytes` holds entries in order.
    fn of(bytes: Vec<u8>) -> Option<Self> {
        let (mut places, mut rest) = (SmallVec::new(), &bytes[..]);
        while !rest.is_empty() {
            places.push(Place { head: 0, start: (bytes.len() - rest.len()) as u32 });
            take_entry(&mut rest)?;
        }
        let mut page = Self { bytes, places, garbage: 0, common: 0 };
        if let Some(last) = page.len().checked_sub(1) {
            page.set_common(shared(page.key(0), page.key(last)) as u32);
        }
        Some(page)
    }
}

impl Cell for Page {
    #[inline]
    fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    fn save(&self, out: &mut Vec<u8>) {
        let mut run = 0..0;
        for span in self.places.iter().map(|&place| self.span(place)) {
            if span.start != run.end {
                out.extend_from_slice(&self.bytes[std::mem::replace(&mut run, span.clone())]);
            }
            run.end = span.end;
        }
        out.extend_from_slice(&self.bytes[run]);
    }

    fn load(bytes: &[u8]) -> Option<Self> {
        let page = Self::of(bytes.to_vec())?;
        let mut last = None;
        let is_sound = page.entries().all(|entry| entry.is_some_and(|(key, ..)| last.replace(key) < Some(key)));
        is_sound.then_some(page)
    }

    #[inline]
    fn heap_size(&self) -> usize {
        self.bytes.capacity() + if self.places.spilled() { size_of::<Place>() * self.places.capacity() } else { 0 }
    }

    #[inline]
    fn peek(&self) -> u8 {
        self.places.last().map_or(0, |last| self.bytes[0] ^ self.bytes[last.start as usize])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_page_whose_keys_are_out_of_order_or_lack_a_value_is_damaged() {
        let entry = |key: &&str| [&[key.len() as u8, 0, 0, 0, 1, 0, 0, 0], key.as_bytes(), &[0]].concat();
        let loads = |keys: &[&str]| Page::load(&Vec::from_iter(keys.iter().flat_map(entry))).is_some();
        assert!(loads(&["", "long a", "long b"]));
        assert!(!loads(&["long a", "", "long b"]) && !loads(&["a", "a"]));
        assert!(Page::load(b"\x01\0\0\0\0\0\0\0a").is_none());
    }
}
