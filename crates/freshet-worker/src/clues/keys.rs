//! Finds the frequent keys of one input of a task, from about a hundred of its rows in each second.
//!
//! Rows are taken at random gaps. When a period has too many, every other one is dropped and the gaps double, so each of
//! its rows is as likely to be in the sample, however they were cut into batches.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use arrow_array::Array;
use freshet_data::{ChangeBatch, Field, TypeKind};
use freshet_expr::Zone;
use freshet_expr::text::{Style, ValueWriter};
use freshet_plan::proto::{KeySample, SampledKey};
use freshet_plan::{Exchange, JobGraph};
use xxhash_rust::xxh3::xxh3_64;

const PERIOD: Duration = Duration::from_secs(1);
const MOST_SAMPLED: usize = 128;
const MOST_FREQUENT: usize = 5;
/// The characters of a key that are kept.
const LONGEST: usize = 200;

pub struct KeySampler {
    input: usize,
    columns: Vec<(usize, Field)>,
    zone: Zone,
    random: fastrand::Rng,
    /// The mean gap, and the rows to pass over before the next is taken.
    stride: usize,
    skip: usize,
    /// The hash of each key's whole text, and the start of that.
    sampled: Vec<(u64, String)>,
    rows: u64,
    began: Instant,
    /// Of the last period that had rows.
    last: KeySample,
}

impl KeySampler {
    /// One for each input of `node` that is divided by key.
    pub fn for_inputs(graph: &JobGraph, node: usize, now: Instant) -> Vec<Self> {
        let zone = Zone::new(&graph.settings.environment.time_zone).unwrap_or_else(|_| Zone::utc());
        let inputs = graph.nodes[node].inputs.iter().enumerate();
        let samplers = inputs.filter_map(|(input, edge)| match &edge.exchange {
            Exchange::Hash(keys) if !keys.is_empty() => {
                let columns = keys.iter().map(|&key| (key, graph.nodes[edge.node].schema[key].clone()));
                Some(Self::new(input, columns.collect(), zone.clone(), now))
            }
            _ => None,
        });
        samplers.collect()
    }

    fn new(input: usize, columns: Vec<(usize, Field)>, zone: Zone, began: Instant) -> Self {
        let (random, last) = (fastrand::Rng::new(), KeySample { input: input as u32, ..KeySample::default() });
        Self { input, columns, zone, random, stride: 1, skip: 0, sampled: Vec::new(), rows: 0, began, last }
    }

    pub fn see(&mut self, input: usize, batch: &ChangeBatch) {
        if input != self.input {
            return;
        }
        self.rows += batch.len() as u64;
        while self.skip < batch.len() {
            let text = self.text(batch, self.skip);
            self.sampled.push((xxh3_64(&text), String::from_utf8_lossy(&text).chars().take(LONGEST).collect()));
            if self.sampled.len() == MOST_SAMPLED {
                self.sampled.retain(|_| self.random.bool());
                self.stride *= 2;
            }
            self.skip += self.random.usize(1..2 * self.stride);
        }
        self.skip -= batch.len();
    }

    fn text(&self, batch: &ChangeBatch, row: usize) -> Vec<u8> {
        let mut text = Vec::new();
        for (place, (index, field)) in self.columns.iter().enumerate() {
            let column = batch.column(*index);
            let is_text = matches!(field.ty.kind, TypeKind::Char(_) | TypeKind::Varchar(_)) && column.is_valid(row);
            text.extend(if place > 0 { &b", "[..] } else { &[] });
            // The planner names what it works out for itself with a dollar sign.
            if !field.name.starts_with('$') {
                text.extend(field.name.bytes().chain(*b" = "));
            }
            text.extend(is_text.then_some(b'\''));
            ValueWriter::new(column, &field.ty.kind, Style::Client, &self.zone).write(row, &mut text);
            text.extend(is_text.then_some(b'\''));
        }
        text
    }

    /// Ends the period if it is time. Gives the last that has ended.
    pub fn measure(&mut self, now: Instant) -> KeySample {
        if now - self.began >= PERIOD && self.rows > 0 {
            let mut counts = HashMap::<u64, SampledKey>::new();
            (self.last.rows, self.last.sampled) = (std::mem::take(&mut self.rows), self.sampled.len() as u32);
            for (hash, text) in self.sampled.drain(..) {
                counts.entry(hash).or_insert(SampledKey { text, count: 0 }).count += 1;
            }
            (self.last.period, self.last.distinct) = (self.last.period + 1, counts.len() as u32);
            // A key that was seen once says nothing, and need not leave the worker.
            self.last.frequent = counts.into_values().filter(|key| key.count > 1).collect();
            self.last.frequent.sort_by_key(|key| std::cmp::Reverse(key.count));
            self.last.frequent.truncate(MOST_FREQUENT);
            self.stride = (self.last.rows as usize / (MOST_SAMPLED * 3 / 4)).max(1);
            (self.began, self.skip) = (now, self.random.usize(..self.stride));
        }
        self.last.clone()
    }
}

#[cfg(test)]
mod tests {
    use freshet_data::column;

    use super::*;

    /// Every fourth row has the key 7, which a fixed gap could miss or see alone.
    #[test]
    fn a_keys_share_is_found_at_any_rate_and_batch_size() {
        for (seed, (batches, rows)) in [(400, 1), (40, 7), (1, 100_000), (300, 4096)].into_iter().enumerate() {
            let (start, field) = (Instant::now(), Field::new("id", TypeKind::BigInt.not_null()));
            let mut sampler = KeySampler::new(0, vec![(0, field)], Zone::utc(), start);
            sampler.random.seed(seed as u64);
            let (mut keys, mut hot, mut all) = ((100..).map(|n| if n % 4 == 0 { 7 } else { n }), 0, 0);
            for period in 1..=10 {
                for _ in 0..batches {
                    let column = column::from_ints(keys.by_ref().take(rows).collect(), None);
                    sampler.see(0, &ChangeBatch::inserts(vec![column], rows));
                }
                let sample = sampler.measure(start + PERIOD * period);
                assert_eq!((sample.period, sample.rows), (period.into(), (batches * rows) as u64));
                assert!(matches!(&sample.frequent[..], [key] if key.text == "id = 7"), "{sample:?}");
                (hot, all) = (hot + sample.frequent[0].count, all + sample.sampled);
            }
            assert!(all as usize <= 10 * MOST_SAMPLED && (hot * 100 / all).abs_diff(25) <= 5, "{hot} of {all}");
        }
    }
}
