//! A value for each key.

use freshet_data::{ChangeBatch, KeyHash, Keys, Result};

use crate::cache::Cache;
use crate::frozen::{Frozen, Target};
use crate::past::Dated;
use crate::task::Spill;
use crate::{Cell, Cells, Slot, Values, damaged, take_bytes};

/// Resolve a batch of keys to slots, change `values` by slot, and [`Table::touch`] the slots that changed.
pub struct Table<V> {
    pub values: V,
    pub(crate) cache: Cache,
}

type Visit<'a, V> = dyn FnMut(&Keys, &V, &[Slot]) -> Result<()> + 'a;

impl<V: Values> Table<V> {
    /// Each key's slot; an absent key gets an empty one. All misses are fetched together.
    pub fn resolve(&mut self, keys: &Keys) -> Result<Vec<Slot>> {
        self.cache.resolve(keys, &mut self.values)
    }

    pub fn resolve_one(&mut self, hash: KeyHash, key: &[u8]) -> Result<Slot> {
        self.cache.resolve_one(hash, key, &mut self.values)
    }

    /// For reading: as [`Table::resolve`], but an absent key may get no slot.
    pub fn find(&mut self, keys: &Keys) -> Result<Vec<Option<Slot>>> {
        self.cache.find(keys, &mut self.values)
    }

    /// Marks a slot as changed, and starts its TTL again.
    #[inline]
    pub fn touch(&mut self, slot: Slot) {
        self.cache.touch(slot);
    }

    pub fn touch_all(&mut self, slots: &[Slot]) {
        slots.iter().for_each(|&slot| self.cache.touch(slot));
    }

    #[inline]
    pub fn key(&self, slot: Slot) -> &[u8] {
        self.cache.index.key(slot)
    }

    pub fn keys(&self, slots: &[Slot]) -> Keys {
        let mut keys = Keys::default();
        slots.iter().for_each(|&slot| keys.push(self.cache.index.hash(slot), self.key(slot)));
        keys
    }

    /// Removes every key.
    pub fn clear(&mut self) {
        self.cache.clear();
        self.values = self.values.blank();
    }

    /// Shows `visit` every key that has a value, a batch at a time, with the columns and slots that hold the values.
    /// Slots do not survive this. What does not fit in memory is read from the database without being cached.
    pub fn scan(&mut self, visit: &mut Visit<'_, V>) -> Result<()> {
        if self.cache.complete {
            let live = |slot: &Slot| !self.values.is_empty(*slot) && !self.cache.is_expired(*slot);
            let mut slots = (0..self.cache.index.slots() as Slot).filter(live).peekable();
            while slots.peek().is_some() {
                let slots: Vec<_> = slots.by_ref().take(ChangeBatch::TARGET_ROWS).collect();
                visit(&self.keys(&slots), &self.values, &slots)?;
            }
            return Ok(());
        }
        let mut frozen = Vec::new();
        self.freeze(Target::Database, &mut frozen);
        self.cache.home.disk.write(frozen)?;

        let home = &self.cache.home;
        let all: Vec<_> = (0..ChangeBatch::TARGET_ROWS as Slot).collect();
        let (mut keys, mut values, mut earlier) = (Keys::default(), self.values.blank(), (Vec::new(), Vec::new()));
        let mut show = |keys: Keys, mut values: V, (slots, mut earlier): (Vec<Slot>, Vec<Dated>)| {
            home.renew(&mut earlier)?;
            let loaded = slots.iter().zip(earlier).try_for_each(|(&slot, value)| values.load(slot, &value.bytes));
            loaded.ok_or_else(damaged).and_then(|()| visit(&keys, &values, &all[..keys.len()]))
        };
        home.disk.scan(&home.prefix, &[], &mut |mut key, value| {
            let (slot, hash) = (keys.len() as Slot, take_bytes(&mut key).ok_or_else(damaged)?);
            keys.push(KeyHash(u64::from_be_bytes(hash)), key);
            values.grow(keys.len());
            if value.era == home.era() {
                values.load(slot, value.bytes).ok_or_else(damaged)?;
            } else {
                earlier.0.push(slot);
                earlier.1.push(Dated { key: key.to_vec(), era: value.era, bytes: value.bytes.to_vec() });
            }
            if keys.len() == all.len() {
                let blank = values.blank();
                show(std::mem::take(&mut keys), std::mem::replace(&mut values, blank), std::mem::take(&mut earlier))?;
            }
            Ok(true)
        })?;
        if keys.is_empty() { Ok(()) } else { show(keys, values, earlier) }
    }

    /// The next keys of a table that has just been restored, from `from` on, which is moved past them.
    pub fn restored_keys(&self, from: &mut Vec<u8>) -> Result<Keys> {
        let (home, mut keys) = (&self.cache.home, Keys::default());
        home.disk.scan(&home.prefix, &from.clone(), &mut |mut key, _| {
            *from = [key, &[0]].concat();
            keys.push(KeyHash(u64::from_be_bytes(take_bytes(&mut key).ok_or_else(damaged)?)), key);
            Ok(keys.len() < ChangeBatch::TARGET_ROWS)
        })?;
        Ok(keys)
    }
}

impl<T: Cell> Table<Cells<T>> {
    #[inline]
    pub fn get(&self, slot: Slot) -> &T {
        self.values.get(slot)
    }

    /// Changes a value and touches its slot.
    #[inline]
    pub fn update<R>(&mut self, slot: Slot, change: impl FnOnce(&mut T) -> R) -> R {
        self.touch(slot);
        self.values.update(slot, change)
    }

    /// The slot in `pages` of one of the pages of the key in `slot`.
    #[inline]
    pub(crate) fn page<P: Cell>(&self, slot: Slot, number: u32, pages: &mut Table<Cells<P>>) -> Result<Slot> {
        let (hash, key) = self.page_key(slot, number);
        pages.resolve_one(hash, &key)
    }

    /// Reads a page without bringing it into the cache, so that reading a huge key takes no memory.
    pub(crate) fn read_page<P: Cell, R>(
        &self,
        slot: Slot,
        number: u32,
        pages: &Table<Cells<P>>,
        read: impl FnOnce(&P) -> R,
    ) -> Result<R> {
        let (hash, key) = self.page_key(slot, number);
        let mut page = P::default();
        match pages.cache.index.find(hash, &key) {
            Some(slot) if !pages.cache.is_expired(slot) => return Ok(read(pages.get(slot))),
            None if !pages.cache.complete => {
                let home = &pages.cache.home;
                home.disk.get(&home.disk.keys(&home.prefix, [(hash, &key[..])].into_iter()), &mut |_, value| {
                    let loaded = if value.era == home.era() {
                        P::load(value.bytes)
                    } else {
                        let mut earlier = [Dated { key: key.to_vec(), era: value.era, bytes: value.bytes.to_vec() }];
                        home.renew(&mut earlier)?;
                        P::load(&earlier[0].bytes)
                    };
                    page = loaded.ok_or_else(damaged)?;
                    Ok(())
                })?;
            }
            _ => {}
        }
        Ok(read(&page))
    }

    #[inline]
    fn page_key(&self, slot: Slot, number: u32) -> (KeyHash, smallvec::SmallVec<u8, 64>) {
        let mut key = smallvec::SmallVec::from(self.key(slot));
        key.extend(number.to_le_bytes());
        (self.cache.index.hash(slot).extend(number.into()), key)
    }
}

impl<V: Values> Spill for Table<V> {
    fn size(&self) -> usize {
        self.cache.size() + self.values.size()
    }

    fn keys_held(&self) -> usize {
        self.cache.index.count()
    }

    fn freeze(&mut self, target: Target, out: &mut Vec<Frozen>) {
        self.cache.freeze(&mut self.values, target, out);
    }

    fn forget(&mut self) {
        self.cache.forget();
        self.values = self.values.blank();
    }
}
