//! Lookups in a table that is asked by key. The distinct keys that the cache lacks are fetched together.
//!
//! A quiet job fetches for each batch at once. While the store is busy, batches share the next fetch: a key that they
//! have in common is fetched once, and a store takes less for each key of a larger request.

use std::collections::VecDeque;
use std::sync::Arc;

use freshet_connectors::{Fetcher, Fetching, Found};
use freshet_data::{ChangeBatch, Column, Keys, Layout, Result, column};
use freshet_operators::{Lookups, Matches};
use freshet_state::{Index, Slot};

use super::Waiter;
use super::cache::Cache;
use super::store::has_no_null;
use crate::meter::Probe;

/// With this many fetches under way, the next gathers keys until it has enough or its answer is waited for.
const BUSY: usize = 2;
const ENOUGH_KEYS: usize = 3 * ChangeBatch::TARGET_ROWS;

pub struct Asked {
    fetcher: Arc<Fetcher>,
    cache: Option<Cache>,
    layouts: Vec<Layout>,
    waiter: Waiter,
    probe: Probe,
    questions: VecDeque<Question>,
    /// Those that have started, in the order of their questions.
    fetches: VecDeque<(Fetching<Found>, Gathered)>,
    next: Gathered,
    /// What the last fetch found, and how many questions have yet to take their part of it.
    fetched: (Matches, usize),
}

struct Question {
    /// Copied out at once, since it may be evicted.
    cached: Matches,
    /// The rows that wait for a fetch, and the place of each among its keys.
    rows: Vec<u32>,
    places: Vec<Slot>,
}

/// The distinct keys of one fetch.
#[derive(Default)]
struct Gathered {
    index: Index,
    keys: Keys,
    parts: Vec<Vec<Column>>,
    /// When the first was asked for.
    time: i64,
}

impl Gathered {
    /// Adds the keys at `rows` of a question, and gives the place of each.
    fn add(&mut self, columns: &[Column], all: &Keys, rows: &[u32], now: i64) -> Result<Vec<Slot>> {
        let push = |keys: &mut Keys, row: u32| keys.push(all.hashes[row as usize], all.rows.get(row as usize));
        let (mut wanted, mut new) = (Keys::default(), Vec::new());
        rows.iter().for_each(|&row| push(&mut wanted, row));
        let places = self.index.resolve(&wanted);
        for (&row, &place) in rows.iter().zip(&places) {
            if place as usize == self.keys.len() {
                push(&mut self.keys, row);
                new.push(row);
            }
        }
        self.time = if self.parts.is_empty() { now } else { self.time };
        self.parts.push(column::take_all(columns, &new.into())?);
        Ok(places)
    }
}

impl Asked {
    pub(super) fn new(
        fetcher: Arc<Fetcher>,
        cache: Option<Cache>,
        layouts: Vec<Layout>,
        waiter: Waiter,
        probe: Probe,
    ) -> Self {
        let (questions, fetches, next, fetched) = Default::default();
        Self { fetcher, cache, layouts, waiter, probe, questions, fetches, next, fetched }
    }

    /// Starts the next fetch, if it is due.
    fn fetch(&mut self, is_awaited: bool) -> Result<()> {
        let is_due = is_awaited || self.fetches.len() < BUSY || self.next.keys.len() >= ENOUGH_KEYS;
        if is_due && !self.next.keys.is_empty() {
            let gathered = std::mem::take(&mut self.next);
            self.fetches.push_back((self.fetcher.fetch(column::concat_all(&gathered.parts)?), gathered));
        }
        Ok(())
    }

    /// Takes what the oldest fetch has found. Says whether it had ended.
    fn receive(&mut self, wait: bool) -> Result<bool> {
        self.fetch(wait)?;
        let Some((fetching, gathered)) = self.fetches.front_mut() else { return Ok(false) };
        let found = if wait { Some(self.waiter.wait(fetching)?) } else { self.waiter.poll(fetching)? };
        let Some(found) = found else { return Ok(false) };
        self.fetched = (by_key(found, gathered.keys.len())?, gathered.parts.len());
        if let Some(cache) = &mut self.cache {
            cache.add(&gathered.keys, &self.fetched.0, gathered.time)?;
        }
        self.fetches.pop_front();
        Ok(true)
    }
}

impl Lookups for Asked {
    fn ask(&mut self, columns: Vec<Column>, now: i64) -> Result<()> {
        let keys = Keys::new(&columns, columns[0].len());
        let slots = self.cache.as_mut().map_or_else(|| vec![None; keys.len()], |cache| cache.find(&keys, now));
        let cached = match &self.cache {
            Some(cache) => cache.store.matches(&slots)?,
            None => Matches {
                ranges: vec![0..0; keys.len()],
                columns: self.layouts.iter().map(|layout| column::nulls(layout, 0)).collect(),
            },
        };
        let can_match = has_no_null(&columns);
        let lacking = (0..keys.len()).filter(|&row| slots[row].is_none() && can_match(row));
        let rows: Vec<_> = lacking.map(|row| row as u32).collect();
        self.probe.looked_up(keys.len(), rows.len());
        let places = if rows.is_empty() { Vec::new() } else { self.next.add(&columns, &keys, &rows, now)? };
        self.questions.push_back(Question { cached, rows, places });
        self.fetch(false)
    }

    fn answer(&mut self, wait: bool) -> Result<Option<Matches>> {
        let needs_fetch = self.questions.front().is_some_and(|question| !question.rows.is_empty());
        if needs_fetch && self.fetched.1 == 0 && !self.receive(wait)? {
            return Ok(None);
        }
        let Some(Question { cached: mut matches, rows, places }) = self.questions.pop_front() else { return Ok(None) };
        if needs_fetch {
            self.fetched.1 -= 1;
            let (found, cached) = (&self.fetched.0, matches.ranges.iter().map(|range| range.end).max().unwrap_or(0));
            for (&row, &place) in rows.iter().zip(&places) {
                let range = &found.ranges[place as usize];
                matches.ranges[row as usize] = cached + range.start..cached + range.end;
            }
            matches.columns = match cached {
                0 => found.columns.clone(),
                _ => column::concat_all(&[&matches.columns, &found.columns])?,
            };
        }
        Ok(Some(matches))
    }
}

/// Puts each key's rows side by side.
fn by_key(Found { keys, mut columns }: Found, count: usize) -> Result<Matches> {
    if !keys.is_sorted() {
        let mut rows: Vec<_> = (0..keys.len() as u32).collect();
        rows.sort_by_key(|&row| keys[row as usize]);
        columns = column::take_all(&columns, &rows.into())?;
    }
    let (mut counts, mut end) = (vec![0; count], 0);
    keys.iter().for_each(|&key| counts[key as usize] += 1);
    let range = |count: u32| {
        end += count;
        end - count..end
    };
    Ok(Matches { ranges: counts.into_iter().map(range).collect(), columns })
}
