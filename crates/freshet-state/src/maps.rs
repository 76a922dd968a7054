//! A sorted map of bytes to bytes for each key.
//!
//! A small map is one [`Page`] in the key's head. A large one is a tree of depth two: the head lists its pages, each with
//! the least key that it may hold. So a change to a huge map reads and writes one page. Entries expire one by one.

mod renew;

use freshet_data::{KeyHash, Keys, Result};

use crate::frozen::{Frozen, Target};
use crate::layout::NEVER;
use crate::page::{Page, shared};
use crate::task::Spill;
use crate::{Cell, Cells, Slot, Table, take_bytes};

pub struct SortedMaps {
    pub(crate) heads: Table<Cells<Head>>,
    pub(crate) pages: Table<Cells<Page>>,
}

/// Stored as a 0 and the page; or as a 1, the next and the first page's numbers (4 bytes each, little-endian), and the
/// directory's own page.
pub(crate) enum Head {
    Small(Page),
    Large(Box<Directory>),
}

pub(crate) struct Directory {
    /// The number of the page that takes every key below those of `later`.
    first: u32,
    /// From the least key that each other page may hold to its number.
    later: Page,
    next_number: u32,
}

impl Directory {
    #[inline]
    fn position(&self, key: &[u8]) -> usize {
        self.later.search(key).map_or_else(|at| at, |at| at + 1)
    }

    #[inline]
    fn number(&self, position: usize) -> u32 {
        let later = position.checked_sub(1).and_then(|at| self.later.entry(at, i64::MIN));
        later.and_then(|(_, mut number)| take_bytes(&mut number)).map_or(self.first, u32::from_le_bytes)
    }
}

impl Head {
    fn remove_page(&mut self, position: usize) {
        match self {
            Self::Large(directory) if !directory.later.is_empty() => {
                directory.first = directory.number((position == 0).into());
                directory.later.remove(position.max(1) - 1..position.max(1));
            }
            _ => *self = Self::default(),
        }
    }
}

impl SortedMaps {
    pub fn resolve(&mut self, keys: &Keys) -> Result<Vec<Slot>> {
        let slots = self.heads.resolve(keys)?;
        self.renew().map(|()| slots)
    }

    pub fn resolve_one(&mut self, hash: KeyHash, key: &[u8]) -> Result<Slot> {
        let slot = self.heads.resolve_one(hash, key)?;
        self.renew().map(|()| slot)
    }

    pub fn find(&mut self, keys: &Keys) -> Result<Vec<Option<Slot>>> {
        let slots = self.heads.find(keys)?;
        self.renew().map(|()| slots)
    }

    /// As [`Table::restored_keys`].
    pub fn restored_keys(&self, from: &mut Vec<u8>) -> Result<Keys> {
        self.heads.restored_keys(from)
    }

    /// The key that `slot` stands for.
    pub fn key(&self, slot: Slot) -> &[u8] {
        self.heads.key(slot)
    }

    /// Under a TTL, a map whose entries have all expired may still count as holding some.
    #[inline]
    pub fn is_empty(&self, slot: Slot) -> bool {
        self.heads.get(slot).is_empty()
    }

    pub fn put(&mut self, slot: Slot, key: &[u8], value: &[u8]) -> Result<()> {
        self.update(slot, key, |_| Some(value))
    }

    pub fn remove(&mut self, slot: Slot, key: &[u8]) -> Result<()> {
        self.update(slot, key, |_| None::<&[u8]>)
    }

    /// Gives `change` the entry's value, and sets the entry to what it returns.
    #[inline]
    pub fn update<V: AsRef<[u8]>>(
        &mut self,
        slot: Slot,
        key: &[u8],
        change: impl FnOnce(Option<&[u8]>) -> Option<V>,
    ) -> Result<()> {
        self.update_until(slot, key, self.heads.cache.expiry(), change)
    }

    #[inline]
    fn update_until<V: AsRef<[u8]>>(
        &mut self,
        slot: Slot,
        key: &[u8],
        expires: i64,
        change: impl FnOnce(Option<&[u8]>) -> Option<V>,
    ) -> Result<()> {
        let (now, position) = (self.heads.cache.home.disk.now(), self.position(slot, key));
        let overflow = self.change_page(slot, position, |page| {
            let place = page.search(key);
            let old = place.ok().and_then(|at| page.entry(at, now)).map(|(_, value)| value);
            match (change(old), place) {
                (Some(value), _) => page.put(place, key, expires, value.as_ref()),
                (None, Ok(at)) => page.remove(at..at + 1),
                (None, Err(_)) => {}
            }
            page.is_full().then(|| split(page, place == Err(page.len() - 1), now)).flatten()
        })?;
        overflow.map_or(Ok(()), |(least, page)| self.add_page(slot, position + 1, &least, page))
    }

    /// Removes the entries from `from` up to, but not including, `to`, or to the end.
    pub fn remove_range(&mut self, slot: Slot, from: &[u8], to: Option<&[u8]>) -> Result<()> {
        let last = to.map_or(self.page_count(slot) - 1, |to| self.position(slot, to));
        for position in (self.position(slot, from)..=last).rev() {
            self.change_page(slot, position, |page| {
                let start = page.below(from);
                page.remove(start..to.map_or(page.len(), |to| page.below(to)).max(start));
            })?;
        }
        Ok(())
    }

    /// Shows `visit` the entries from `from` upwards, until it returns false.
    #[inline]
    pub fn scan(&mut self, slot: Slot, from: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool>) -> Result<()> {
        let now = self.heads.cache.home.disk.now();
        let mut position = self.position(slot, from);
        while position < self.page_count(slot) {
            let read = |page: &Page| visit_all(page, page.below(from)..page.len(), now, &mut visit);
            match self.read_page(slot, position, read)? {
                Some(false) => break,
                Some(true) => position += 1,
                None => {}
            }
        }
        Ok(())
    }

    /// Shows `visit` the entries below `to`, or all of them, downwards, until it returns false.
    pub fn scan_back(
        &mut self,
        slot: Slot,
        to: Option<&[u8]>,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let now = self.heads.cache.home.disk.now();
        for position in (0..to.map_or(self.page_count(slot), |to| self.position(slot, to) + 1)).rev() {
            let read =
                |page: &Page| visit_all(page, (0..to.map_or(page.len(), |to| page.below(to))).rev(), now, &mut visit);
            if self.read_page(slot, position, read)? == Some(false) {
                break;
            }
        }
        Ok(())
    }

    /// Removes every key.
    pub fn clear(&mut self) {
        self.heads.clear();
        self.pages.clear();
    }

    #[inline]
    fn page_count(&self, slot: Slot) -> usize {
        match self.heads.get(slot) {
            Head::Small(_) => 1,
            Head::Large(directory) => directory.later.len() + 1,
        }
    }

    #[inline]
    fn position(&self, slot: Slot, key: &[u8]) -> usize {
        match self.heads.get(slot) {
            Head::Small(_) => 0,
            Head::Large(directory) => directory.position(key),
        }
    }

    /// `None` if the page has expired, and is now off the list.
    #[inline]
    fn read_page(
        &mut self,
        slot: Slot,
        position: usize,
        read: impl FnOnce(&Page) -> Result<bool>,
    ) -> Result<Option<bool>> {
        let number = match self.heads.get(slot) {
            Head::Small(page) => return read(page).map(Some),
            Head::Large(directory) => directory.number(position),
        };
        let read = |page: &Page| (!page.is_empty()).then(|| read(page));
        let result = self.heads.read_page(slot, number, &self.pages, read)?;
        if result.is_none() {
            self.heads.update(slot, |head| head.remove_page(position));
        }
        result.transpose()
    }

    #[inline]
    fn change_page<R>(&mut self, slot: Slot, position: usize, change: impl FnOnce(&mut Page) -> R) -> Result<R> {
        let Head::Large(directory) = self.heads.get(slot) else {
            return Ok(self.heads.update(slot, |head| match head {
                Head::Small(page) => change(page),
                Head::Large(_) => unreachable!("the head was just seen to be small"),
            }));
        };
        let page = self.heads.page(slot, directory.number(position), &mut self.pages)?;
        let result = self.pages.update(page, change);
        if self.pages.get(page).is_empty() {
            self.heads.update(slot, |head| head.remove_page(position));
        } else if self.heads.cache.has_ttl() {
            // The head must outlive its pages.
            self.heads.touch(slot);
        }
        Ok(result)
    }

    fn add_page(&mut self, slot: Slot, position: usize, least: &[u8], page: Page) -> Result<()> {
        let mut directory = match self.heads.update(slot, std::mem::take) {
            Head::Large(directory) => directory,
            Head::Small(first) => {
                self.store_page(slot, 0, first)?;
                Box::new(Directory { first: 0, later: Page::default(), next_number: 1 })
            }
        };
        self.store_page(slot, directory.next_number, page)?;
        directory.later.put(Err(position - 1), least, NEVER, &directory.next_number.to_le_bytes());
        directory.next_number = directory.next_number.wrapping_add(1);
        let turn = directory.next_number as usize;
        self.heads.update(slot, |head| *head = Head::Large(directory));
        if self.heads.cache.has_ttl() {
            // An expired page leaves the list when it is read, and some maps are only ever read at one end. Looking at
            // two pages for each one added keeps the list in proportion to what is alive.
            for turn in [turn, turn.wrapping_mul(7919)] {
                self.read_page(slot, turn % self.page_count(slot), |_| Ok(true))?;
            }
        }
        Ok(())
    }

    fn store_page(&mut self, slot: Slot, number: u32, page: Page) -> Result<()> {
        let page_slot = self.heads.page(slot, number, &mut self.pages)?;
        self.pages.update(page_slot, |stored| *stored = page);
        Ok(())
    }
}

#[inline]
fn visit_all(
    page: &Page,
    entries: impl Iterator<Item = usize>,
    now: i64,
    visit: &mut impl FnMut(&[u8], &[u8]) -> Result<bool>,
) -> Result<bool> {
    for (key, value) in entries.filter_map(|at| page.entry(at, now)) {
        if !visit(key, value)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Drops a full page's expired entries. If it is still full, returns its upper part and the shortest key that divides
/// the two. Where keys arrive in order, only the last one moves, so that pages stay full.
fn split(page: &mut Page, appending: bool, now: i64) -> Option<(Vec<u8>, Page)> {
    if (0..page.len()).any(|at| page.entry(at, now).is_none()) {
        *page = page.copy(0..page.len(), now);
    }
    if !page.is_full() {
        return None;
    }
    let middle = if appending { page.len() - 1 } else { page.len() / 2 };
    let (below, above) = (page.key(middle - 1), page.key(middle));
    let least = above[..=shared(below, above)].to_vec();
    let upper = page.copy(middle..page.len(), now);
    *page = page.copy(0..middle, now);
    Some((least, upper))
}

impl Default for Head {
    fn default() -> Self {
        Self::Small(Page::default())
    }
}

impl Cell for Head {
    #[inline]
    fn is_empty(&self) -> bool {
        matches!(self, Self::Small(page) if page.is_empty())
    }

    fn save(&self, out: &mut Vec<u8>) {
        out.push(matches!(self, Self::Large(_)).into());
        match self {
            Self::Small(page) => page.save(out),
            Self::Large(directory) => {
                out.extend_from_slice(&directory.next_number.to_le_bytes());
                out.extend_from_slice(&directory.first.to_le_bytes());
                directory.later.save(out);
            }
        }
    }

    fn load(mut bytes: &[u8]) -> Option<Self> {
        if take_bytes(&mut bytes)? == [0] {
            return Page::load(bytes).map(Self::Small);
        }
        let mut number = || take_bytes(&mut bytes).map(u32::from_le_bytes);
        let (next_number, first) = (number()?, number()?);
        Some(Self::Large(Box::new(Directory { first, later: Page::load(bytes)?, next_number })))
    }

    #[inline]
    fn heap_size(&self) -> usize {
        match self {
            Self::Small(page) => page.heap_size(),
            Self::Large(directory) => size_of::<Directory>() + directory.later.heap_size(),
        }
    }

    #[inline]
    fn peek(&self) -> u8 {
        if let Self::Small(page) = self { page.peek() } else { 0 }
    }
}

impl Spill for SortedMaps {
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
