//! Appended rows for each key.
//!
//! A key's head holds its latest rows and the numbers of its full pages. An append touches only the head, and a page
//! is written once. Each row is its length (4 bytes, little-endian) and then an expiry and the row, as a stored value is.

use freshet_data::{Keys, Result, Rows};

use crate::frozen::{Frozen, Target};
use crate::layout::{put_expiry, split_expiry};
use crate::past::{Past, Stored, retime};
use crate::task::Spill;
use crate::{Cell, Cells, Slot, Table, damaged, take_bytes};

/// Bounds what one append can make a checkpoint write again.
const PAGE_BYTES: usize = 4096;

pub struct RowLists {
    pub(crate) heads: Table<Cells<Head>>,
    pub(crate) pages: Table<Cells<Vec<u8>>>,
}

#[derive(Default)]
pub(crate) struct Head {
    pages: std::ops::Range<u32>,
    tail: Vec<u8>,
}

impl RowLists {
    pub fn resolve(&mut self, keys: &Keys) -> Result<Vec<Slot>> {
        self.heads.resolve(keys)
    }

    pub fn find(&mut self, keys: &Keys) -> Result<Vec<Option<Slot>>> {
        self.heads.find(keys)
    }

    /// As [`Table::restored_keys`].
    pub fn restored_keys(&self, from: &mut Vec<u8>) -> Result<Keys> {
        self.heads.restored_keys(from)
    }

    #[inline]
    pub fn is_empty(&self, slot: Slot) -> bool {
        self.heads.get(slot).is_empty()
    }

    #[inline]
    pub fn push(&mut self, slot: Slot, row: &[u8]) -> Result<()> {
        let tail = self.heads.get(slot).tail.len();
        if tail > 0 && tail + row.len() + ROW_HEADER > PAGE_BYTES {
            self.turn_page(slot)?;
        }
        let expires = self.heads.cache.expiry();
        self.heads.update(slot, |head| put_row(&mut head.tail, expires, row));
        Ok(())
    }

    fn turn_page(&mut self, slot: Slot) -> Result<()> {
        let page = self.heads.page(slot, self.heads.get(slot).pages.end, &mut self.pages)?;
        let mut full = self.heads.update(slot, |head| {
            head.pages.end += 1;
            std::mem::take(&mut head.tail)
        });
        full.shrink_to_fit();
        self.pages.update(page, |page| *page = full);
        Ok(())
    }

    /// Shows `visit` the key's rows, oldest first, until it returns false.
    #[inline]
    pub fn scan(&mut self, slot: Slot, mut visit: impl FnMut(&[u8]) -> Result<bool>) -> Result<()> {
        let now = self.heads.cache.home.disk.now();
        let mut scan_page = |mut page: &[u8]| {
            while !page.is_empty() {
                let (expires, row) = take_row(&mut page).ok_or_else(damaged)?;
                if expires > now && !visit(row)? {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        for number in self.heads.get(slot).pages.clone() {
            let read = |page: &Vec<u8>| (!page.is_empty()).then(|| scan_page(page));
            match self.heads.read_page(slot, number, &self.pages, read)?.transpose()? {
                Some(true) => {}
                Some(false) => return Ok(()),
                // Pages expire oldest first. The head is not touched: a read must not renew its TTL.
                None => self.heads.values.update(slot, |head| head.pages.start = number + 1),
            }
        }
        scan_page(&self.heads.get(slot).tail).map(drop)
    }

    /// Removes all the rows of one key.
    pub fn remove(&mut self, slot: Slot) -> Result<()> {
        for number in self.heads.update(slot, std::mem::take).pages {
            let page = self.heads.page(slot, number, &mut self.pages)?;
            self.pages.update(page, std::mem::take);
        }
        Ok(())
    }

    /// Removes every key.
    pub fn clear(&mut self) {
        self.heads.clear();
        self.pages.clear();
    }
}

/// The most that a row's length and expiry take.
const ROW_HEADER: usize = 13;
/// The bytes of a stored head before its rows.
pub(crate) const HEAD_BYTES: usize = 8;

#[inline]
fn put_row(page: &mut Vec<u8>, expires: i64, row: &[u8]) {
    let start = page.len();
    page.reserve(row.len() + ROW_HEADER);
    page.extend_from_slice(&[0; 4]);
    put_expiry(page, expires);
    page.extend_from_slice(row);
    let length = (page.len() - start - 4) as u32;
    page[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

#[inline]
fn take_row<'a>(page: &mut &'a [u8]) -> Option<(i64, &'a [u8])> {
    let length = u32::from_le_bytes(take_bytes(page)?);
    page.split_off(..length as usize).and_then(split_expiry)
}

/// Converts heads or pages of an earlier era, whose rows begin at `start`.
pub(crate) fn renew(past: &Past, era: u32, pages: &[Stored<'_>], start: usize) -> Result<Rows> {
    let (mut rows, mut places, mut renewed) = (Vec::new(), Vec::new(), Vec::new());
    for (index, page) in pages.iter().enumerate() {
        let (before, mut rest) = page.value.split_at_checked(start).ok_or_else(damaged)?;
        renewed.push(before.to_vec());
        while !rest.is_empty() {
            let (expires, value) = take_row(&mut rest).ok_or_else(damaged)?;
            rows.push(Stored { value, ..*page });
            places.push((index, retime(&past.eras, era, expires)));
        }
    }
    past.convert(era, &rows, &mut |row, _, value| put_row(&mut renewed[places[row].0], places[row].1, value))?;
    let mut all = Rows::default();
    for mut page in renewed {
        // An empty page would stand for one that has expired, along with all before it.
        if page.len() == start {
            put_row(&mut page, i64::MIN, &[]);
        }
        all.push(&page);
    }
    Ok(all)
}

impl Cell for Head {
    fn is_empty(&self) -> bool {
        self.tail.is_empty()
    }

    fn save(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.pages.start.to_le_bytes());
        out.extend_from_slice(&self.pages.end.to_le_bytes());
        out.extend_from_slice(&self.tail);
    }

    fn load(mut bytes: &[u8]) -> Option<Self> {
        let pages = u32::from_le_bytes(take_bytes(&mut bytes)?)..u32::from_le_bytes(take_bytes(&mut bytes)?);
        Some(Self { pages, tail: bytes.to_vec() })
    }

    fn heap_size(&self) -> usize {
        self.tail.capacity()
    }

    #[inline]
    fn peek(&self) -> u8 {
        self.tail.peek()
    }
}

impl Spill for RowLists {
    fn size(&self) -> usize {
        self.heads.size() + self.pages.size()
    }

    fn keys_held(&self) -> usize {
        self.heads.keys_held()
    }

    fn freeze(&mut self, target: Target, out: &mut Vec<Frozen>) {
        self.heads.freeze(target, out);
        self.pages.freeze(target, out);
    }

    fn forget(&mut self) {
        self.heads.forget();
        self.pages.forget();
    }
}
