//! The write-back cache of one table: which keys are in memory, which have changed, and when they expire.
//!
//! Invariant: a key that is not in the cache is as the database will have it once pending writes land. While the cache
//! is `complete`, that means absent, and the database is never read.

use std::cell::Cell;
use std::rc::Rc;

use freshet_data::{KeyHash, Keys, Result};

use crate::disk::Disk;
use crate::filter::Filter;
use crate::frozen::{Frozen, Target};
use crate::index::Index;
use crate::layout::{self, NEVER, Prefix};
use crate::past::{Dated, Framing, Past};
use crate::{Slot, Values, damaged};

/// Changed since it was last frozen.
const DIRTY: u8 = 1;
/// The database may hold it, so removing it takes a tombstone.
const STORED: u8 = 2;
/// In `listed`.
const LISTED: u8 = 4;
/// The journal holds a change to it that the database lacks.
const JOURNALED: u8 = 8;

/// Where a table is stored, and how to read what is there.
#[derive(Clone)]
pub(crate) struct Home {
    pub(crate) disk: Rc<Disk>,
    pub(crate) prefix: Prefix,
    pub(crate) ttl: Option<i64>,
    /// Only if it has had more than one era.
    pub(crate) past: Option<Rc<Past>>,
    pub(crate) framing: Framing,
    pub(crate) tally: Rc<Tally>,
}

/// What one operator's tables have been through.
#[derive(Default)]
pub(crate) struct Tally {
    /// The keys that were asked for in batches, and those of them that were looked for in the database.
    pub(crate) lookups: Cell<u64>,
    pub(crate) misses: Cell<u64>,
    pub(crate) evictions: Cell<u64>,
    pub(crate) evicted_bytes: Cell<u64>,
}

impl Tally {
    fn looked_up(&self, keys: usize, misses: usize) {
        self.lookups.update(|count| count + keys as u64);
        self.misses.update(|count| count + misses as u64);
    }
}

impl Home {
    #[inline]
    pub(crate) fn era(&self) -> u32 {
        self.past.as_ref().map_or(0, |past| past.present())
    }

    /// Converts values of earlier eras, unless they are parts of maps.
    pub(crate) fn renew(&self, values: &mut [Dated]) -> Result<()> {
        self.past.as_ref().map_or(Ok(()), |past| past.renew(self.framing, values))
    }
}

pub(crate) struct Cache {
    pub(crate) index: Index,
    pub(crate) home: Home,
    /// The parts of maps that were just read, and are of an earlier era.
    pub(crate) dated: Vec<(Slot, u32)>,
    pub(crate) complete: bool,
    /// Whether the database or the journal may hold anything under `prefix`.
    on_disk: bool,
    /// Of all the keys that the database holds and the cache may not. A restored table has none.
    evicted: Option<Filter>,
    any_journaled: bool,
    /// Slots for the next freeze to look at: those that changed, and those that were made but perhaps never filled.
    listed: Vec<Slot>,
    /// By slot, under a TTL.
    expires: Vec<i64>,
}

impl Cache {
    pub(crate) fn new(home: Home, on_disk: bool) -> Self {
        let (index, dated, evicted, any_journaled, listed, expires) = Default::default();
        Self { index, home, dated, complete: !on_disk, on_disk, evicted, any_journaled, listed, expires }
    }

    pub(crate) fn size(&self) -> usize {
        self.index.size() + 4 * self.listed.capacity() + 8 * self.expires.capacity()
    }

    pub(crate) fn has_ttl(&self) -> bool {
        self.home.ttl.is_some()
    }

    /// When something written now expires.
    #[inline]
    pub(crate) fn expiry(&self) -> i64 {
        self.home.ttl.map_or(NEVER, |ttl| self.home.disk.now().saturating_add(ttl))
    }

    #[inline]
    pub(crate) fn is_expired(&self, slot: Slot) -> bool {
        self.home.ttl.is_some() && self.expires[slot as usize] <= self.home.disk.now()
    }

    pub(crate) fn resolve(&mut self, keys: &Keys, values: &mut dyn Values) -> Result<Vec<Slot>> {
        let first_new = self.listed.len();
        let slots = self.index.resolve_with(keys, |slot, flags| list(&mut self.listed, slot, flags));
        let misses = self.fill(first_new, &slots, values)?;
        self.home.tally.looked_up(keys.len(), misses);
        values.warm(&slots);
        Ok(slots)
    }

    #[inline]
    pub(crate) fn resolve_one(&mut self, hash: KeyHash, key: &[u8], values: &mut dyn Values) -> Result<Slot> {
        let first_new = self.listed.len();
        let slot = self.index.find_or_add(hash, key, |slot, flags| list(&mut self.listed, slot, flags));
        if self.listed.len() > first_new || self.has_ttl() {
            self.fill(first_new, &[slot], values)?;
        }
        Ok(slot)
    }

    pub(crate) fn find(&mut self, keys: &Keys, values: &mut dyn Values) -> Result<Vec<Option<Slot>>> {
        if !self.complete {
            return Ok(self.resolve(keys, values)?.into_iter().map(Some).collect());
        }
        self.home.tally.looked_up(keys.len(), 0);
        let mut slots = self.index.find_all(keys);
        if self.has_ttl() {
            slots.iter_mut().for_each(|slot| *slot = slot.filter(|&slot| !self.is_expired(slot)));
        }
        values.warm(&slots.iter().flatten().copied().collect::<Vec<_>>());
        Ok(slots)
    }

    /// Gives values to the slots listed from `first_new` on, and empties those of `slots` that have expired. Says how
    /// many keys it looked for in the database.
    fn fill(&mut self, first_new: usize, slots: &[Slot], values: &mut dyn Values) -> Result<usize> {
        let Self { index, listed, expires, .. } = self;
        let new = &listed[first_new..];
        if !new.is_empty() {
            values.grow(index.slots());
            if self.home.ttl.is_some() {
                expires.resize(index.slots(), NEVER);
            }
        }
        let may_be_stored = |slot: &Slot| self.evicted.as_ref().is_none_or(|keys| keys.may_hold(index.hash(*slot)));
        let new: Vec<_> = if self.complete { Vec::new() } else { new.iter().copied().filter(may_be_stored).collect() };
        if !new.is_empty() {
            let (disk, era, mut earlier, mut their_slots) = (&self.home.disk, self.home.era(), Vec::new(), Vec::new());
            let stored = disk.keys(&self.home.prefix, new.iter().map(|&slot| (index.hash(slot), index.key(slot))));
            disk.get(&stored, &mut |position, value| {
                let slot = new[position];
                *index.flags(slot) |= STORED;
                if let Some(ttl) = self.home.ttl {
                    expires[slot as usize] = value.expires.min(disk.now().saturating_add(ttl));
                }
                if value.era == era {
                    return values.load(slot, value.bytes).ok_or_else(damaged);
                }
                earlier.push(Dated { key: index.key(slot).to_vec(), era: value.era, bytes: value.bytes.to_vec() });
                their_slots.push(slot);
                Ok(())
            })?;
            self.home.renew(&mut earlier)?;
            for (slot, value) in their_slots.into_iter().zip(earlier) {
                values.load(slot, &value.bytes).ok_or_else(damaged)?;
                self.dated.extend((self.home.framing == Framing::Map).then_some((slot, value.era)));
            }
        }
        if self.home.ttl.is_some() {
            for &slot in slots {
                self.drop_if_expired(slot, values);
            }
        }
        Ok(new.len())
    }

    fn drop_if_expired(&mut self, slot: Slot, values: &mut dyn Values) {
        if self.is_expired(slot) {
            values.reset(slot);
            self.touch(slot);
            self.expires[slot as usize] = NEVER;
        }
    }

    #[inline]
    pub(crate) fn touch(&mut self, slot: Slot) {
        let flags = self.index.flags(slot);
        if *flags & LISTED == 0 {
            list(&mut self.listed, slot, flags);
        }
        *flags |= DIRTY;
        if self.home.ttl.is_some() {
            self.expires[slot as usize] = self.expiry();
        }
    }

    /// Copies what `target` lacks into `out`, and frees the slots that are empty.
    pub(crate) fn freeze(&mut self, values: &mut dyn Values, target: Target, out: &mut Vec<Frozen>) {
        for slot in 0..self.expires.len() as Slot {
            self.drop_if_expired(slot, values);
        }
        let (lacked, held, written) = match target {
            Target::Journal => (DIRTY, STORED | JOURNALED, JOURNALED),
            Target::NewJournal => (DIRTY | JOURNALED, STORED, JOURNALED),
            Target::Database => (DIRTY | JOURNALED, STORED, STORED),
        };
        let mut slots = std::mem::take(&mut self.listed);
        // Going through many slots in order is quicker than in the order in which they changed.
        if slots.len() > self.index.slots() / 16 || target != Target::Journal && self.any_journaled {
            slots.clear();
            slots.extend(self.index.flagged(LISTED | lacked));
        }
        let (mut frozen, mut emptied) = (Frozen::new(self.home.prefix.clone(), self.home.era()), Vec::new());
        for slots in slots.chunks(256) {
            values.warm(slots);
            for &slot in slots {
                let flags = *self.index.flags(slot);
                let mut kept = flags & !(LISTED | lacked);
                let key = [&self.index.hash(slot).0.to_be_bytes()[..], self.index.key(slot)];
                let is_empty = values.is_empty(slot);
                if flags & lacked != 0 && (!is_empty || flags & held != 0) {
                    let expires = self.expires.get(slot as usize).copied().unwrap_or(NEVER);
                    if is_empty {
                        frozen.delete(&key)
                    } else {
                        frozen.put(&key, expires, |out| values.save(slot, out))
                    }
                    kept |= written;
                }
                *self.index.flags(slot) = kept;
                if is_empty {
                    values.reset(slot);
                    self.expires.get_mut(slot as usize).into_iter().for_each(|expires| *expires = NEVER);
                    // Until the database has deleted a key, its empty slot is what hides it.
                    emptied.extend((target == Target::Database || flags & STORED == 0).then_some(slot));
                }
            }
            self.index.warm_slots(&emptied);
            emptied.drain(..).for_each(|slot| self.index.remove(slot));
        }
        self.on_disk |= !frozen.blocks.is_empty();
        self.any_journaled = target != Target::Database && (self.any_journaled || !frozen.blocks.is_empty());
        frozen.add_to(out);
    }

    /// Forgets the keys in memory, which must have been frozen for the database.
    pub(crate) fn forget(&mut self) {
        let is_first = self.complete && self.on_disk;
        let mut evicted =
            if is_first { Filter::new(self.index.slots(), self.home.disk.budget()) } else { self.evicted.take() };
        if let Some(evicted) = &mut evicted {
            self.index.flagged(STORED).for_each(|slot| evicted.add(self.index.hash(slot)));
        }
        *self = Self { evicted, ..Self::new(self.home.clone(), self.on_disk) };
    }

    /// Forgets every key, in the database too.
    pub(crate) fn clear(&mut self) {
        if self.on_disk {
            self.home.disk.delete_range(self.home.prefix.to_vec(), layout::after(&self.home.prefix));
        }
        *self = Self::new(self.home.clone(), false);
    }
}

#[inline]
fn list(listed: &mut Vec<Slot>, slot: Slot, flags: &mut u8) {
    *flags |= LISTED;
    listed.push(slot);
}
