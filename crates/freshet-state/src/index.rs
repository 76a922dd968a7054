//! A hash table from keys to dense slots.
//!
//! Linear probing over buckets that hold 32 bits of the hash and the slot, so that a miss or a resize reads no key.
//! Short keys lie in their entry and long ones in an arena, so that no key is an allocation.

use std::hint::black_box;

use freshet_data::{KeyHash, Keys};

use crate::Slot;

const INLINE: usize = 22;
const IN_ARENA: u8 = u8::MAX;
const VACANT: u64 = u64::MAX;
/// How many keys are warmed at a time; their lines must stay in the processor's cache until they are probed.
const WARM_KEYS: usize = 128;

#[derive(Default)]
pub struct Index {
    buckets: Vec<u64>,
    entries: Vec<Entry>,
    free: Vec<Slot>,
    arena: Vec<u8>,
    garbage: usize,
}

struct Entry {
    hash: KeyHash,
    /// The key, or its start and end in the arena.
    bytes: [u8; INLINE],
    len: u8,
    flags: u8,
}

/// As `==`, without the call that costs more than comparing a short key does.
#[inline(always)]
fn same(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        (a.first_chunk::<N>() == b.first_chunk()) & (a.last_chunk::<N>() == b.last_chunk())
    }
    a.len() == b.len()
        && match a.len() {
            // The key of an aggregate with no groups. `memcmp` takes 100 ns on some processors to read nothing from nowhere.
            0 => true,
            4..=8 => ends::<4>(a, b),
            9..=16 => ends::<8>(a, b),
            17..=32 => ends::<16>(a, b),
            _ => a == b,
        }
}

impl Entry {
    #[inline]
    fn arena_range(&self) -> std::ops::Range<usize> {
        let word = |at: usize| u64::from_le_bytes(std::array::from_fn(|i| self.bytes[at + i])) as usize;
        word(0)..word(8)
    }

    fn store(&mut self, key: &[u8], arena: &mut Vec<u8>) {
        if key.len() <= INLINE {
            self.bytes[..key.len()].copy_from_slice(key);
            self.len = key.len() as u8;
        } else {
            self.bytes[..8].copy_from_slice(&(arena.len() as u64).to_le_bytes());
            arena.extend_from_slice(key);
            self.bytes[8..16].copy_from_slice(&(arena.len() as u64).to_le_bytes());
            self.len = IN_ARENA;
        }
    }
}

impl Index {
    /// With room for this many keys.
    pub fn with_capacity(keys: usize) -> Self {
        let buckets = vec![VACANT; if keys == 0 { 0 } else { (2 * keys).next_power_of_two() }];
        Self { buckets, entries: Vec::with_capacity(keys), ..Self::default() }
    }

    /// One more than the highest slot.
    pub fn slots(&self) -> usize {
        self.entries.len()
    }

    /// How many keys it has.
    pub(crate) fn count(&self) -> usize {
        self.entries.len() - self.free.len()
    }

    pub fn size(&self) -> usize {
        8 * self.buckets.len() + size_of::<Entry>() * self.entries.capacity() + self.arena.capacity()
    }

    #[inline]
    pub fn key(&self, slot: Slot) -> &[u8] {
        let entry = &self.entries[slot as usize];
        if entry.len == IN_ARENA { &self.arena[entry.arena_range()] } else { &entry.bytes[..entry.len.into()] }
    }

    #[inline]
    pub fn hash(&self, slot: Slot) -> KeyHash {
        self.entries[slot as usize].hash
    }

    /// Each key's slot, for work that is flushed before it can grow large and so needs no state.
    pub fn resolve(&mut self, keys: &Keys) -> Vec<Slot> {
        self.resolve_with(keys, |_, _| {})
    }

    /// Shows `added` the slot and flags of each new key.
    #[inline]
    pub(crate) fn resolve_with(&mut self, keys: &Keys, mut added: impl FnMut(Slot, &mut u8)) -> Vec<Slot> {
        let mut slots = Vec::with_capacity(keys.len());
        for hashes in keys.hashes.chunks(WARM_KEYS) {
            self.warm(hashes);
            for &hash in hashes {
                slots.push(self.find_or_add(hash, keys.rows.get(slots.len()), &mut added));
            }
        }
        slots
    }

    #[inline(always)]
    pub(crate) fn find_or_add(&mut self, hash: KeyHash, key: &[u8], added: impl FnOnce(Slot, &mut u8)) -> Slot {
        if let Some(slot) = self.find(hash, key) {
            return slot;
        }
        let slot = self.insert(hash, key);
        added(slot, self.flags(slot));
        slot
    }

    pub fn find_all(&self, keys: &Keys) -> Vec<Option<Slot>> {
        let mut slots = Vec::with_capacity(keys.len());
        for hashes in keys.hashes.chunks(WARM_KEYS) {
            self.warm(hashes);
            for &hash in hashes {
                slots.push(self.find(hash, keys.rows.get(slots.len())));
            }
        }
        slots
    }

    /// The slots that have any of these flags, in order.
    pub(crate) fn flagged(&self, flags: u8) -> impl Iterator<Item = Slot> {
        (0..).zip(&self.entries).filter(move |(_, entry)| entry.flags & flags != 0).map(|(slot, _)| slot)
    }

    /// Eight bits for the caller, clear in a new entry.
    #[inline]
    pub(crate) fn flags(&mut self, slot: Slot) -> &mut u8 {
        &mut self.entries[slot as usize].flags
    }

    /// Pulls what finding these keys will read into the processor's cache. The loads do not depend on each other, so
    /// their misses overlap, which those of one probe after another cannot.
    fn warm(&self, hashes: &[KeyHash]) {
        if self.entries.len() <= 1 << 12 {
            return;
        }
        let bucket = |hash: &KeyHash| self.buckets[hash.0 as u32 as usize & (self.buckets.len() - 1)];
        let entry = |hash| &self.entries[(bucket(hash) as Slot as usize).min(self.entries.len() - 1)];
        black_box(hashes.iter().map(bucket).fold(0, |all, bucket| all ^ bucket));
        black_box(hashes.iter().map(entry).fold(0, |all, entry| all ^ entry.len));
        if let Some(last) = self.arena.len().checked_sub(1) {
            let key = hashes.iter().map(|hash| entry(hash).arena_range());
            black_box(key.fold(0, |all, key| all ^ self.arena[key.start.min(last)] ^ self.arena[key.end.min(last)]));
        }
    }

    /// Likewise for what removing these slots will read.
    pub(crate) fn warm_slots(&self, slots: &[Slot]) {
        let bucket = |&slot: &Slot| self.buckets[self.hash(slot).0 as u32 as usize & (self.buckets.len() - 1)];
        black_box(slots.iter().map(bucket).fold(0, |all, bucket| all ^ bucket));
    }

    #[inline(always)]
    pub(crate) fn find(&self, hash: KeyHash, key: &[u8]) -> Option<Slot> {
        let mask = self.buckets.len().checked_sub(1)?;
        let tag = hash.0 as u32;
        let mut at = tag as usize & mask;
        loop {
            let bucket = self.buckets[at];
            if bucket == VACANT {
                return None;
            }
            if (bucket >> 32) as u32 == tag && same(self.key(bucket as Slot), key) {
                return Some(bucket as Slot);
            }
            at = (at + 1) & mask;
        }
    }

    /// Adds a key that is not there.
    fn insert(&mut self, hash: KeyHash, key: &[u8]) -> Slot {
        if 2 * (self.entries.len() - self.free.len()) >= self.buckets.len() {
            let larger = vec![VACANT; (2 * self.buckets.len()).max(8)];
            let old = std::mem::replace(&mut self.buckets, larger);
            old.into_iter().filter(|&bucket| bucket != VACANT).for_each(|bucket| self.place(bucket));
        }
        let mut entry = Entry { hash, bytes: [0; INLINE], len: 0, flags: 0 };
        entry.store(key, &mut self.arena);
        let slot = self.free.pop().unwrap_or(self.entries.len() as Slot);
        match self.entries.get_mut(slot as usize) {
            Some(freed) => *freed = entry,
            None => self.entries.push(entry),
        }
        self.place(hash.0 << 32 | u64::from(slot));
        slot
    }

    #[inline]
    fn place(&mut self, bucket: u64) {
        let mask = self.buckets.len() - 1;
        let mut at = (bucket >> 32) as usize & mask;
        while self.buckets[at] != VACANT {
            at = (at + 1) & mask;
        }
        self.buckets[at] = bucket;
    }

    pub(crate) fn remove(&mut self, slot: Slot) {
        let mask = self.buckets.len() - 1;
        let mut hole = self.hash(slot).0 as u32 as usize & mask;
        while self.buckets[hole] as Slot != slot {
            hole = (hole + 1) & mask;
        }
        // Later buckets of the run move back, so that no probe stops short at the hole.
        let mut at = (hole + 1) & mask;
        while self.buckets[at] != VACANT {
            let home = (self.buckets[at] >> 32) as usize & mask;
            if at.wrapping_sub(home) & mask >= at.wrapping_sub(hole) & mask {
                self.buckets[hole] = self.buckets[at];
                hole = at;
            }
            at = (at + 1) & mask;
        }
        self.buckets[hole] = VACANT;

        let entry = &mut self.entries[slot as usize];
        if entry.len == IN_ARENA {
            self.garbage += entry.arena_range().len();
        }
        (entry.len, entry.flags) = (0, 0);
        self.free.push(slot);
        if self.garbage > self.arena.len() / 2 + self.entries.len() {
            self.compact_arena();
        }
    }

    fn compact_arena(&mut self) {
        let old = std::mem::take(&mut self.arena);
        for entry in self.entries.iter_mut().filter(|entry| entry.len == IN_ARENA) {
            entry.store(&old[entry.arena_range()], &mut self.arena);
        }
        self.garbage = 0;
    }
}
