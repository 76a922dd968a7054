//! A split for each partition, whose position is the next offset to read.
//!
//! A reader is only a handle on its partition's feed, which outlives it, so closing and opening one costs nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use freshet_data::Result;
use freshet_plan::TableColumn;
use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer};
use serde::{Deserialize, Serialize};

use super::KafkaTable;
use super::client::{self, Admin, Partition};
use super::feed::{Decoders, Feed};
use super::fetcher::{FetchConfig, Fetcher};
use super::range::Range;
use super::shape::Metadata;
use super::topics::no_such_topic;
use crate::registry::Setting;
use crate::source::{load, store};
use crate::{BadRecord, Discovery, Read, RowOrder, Source, Split, SplitReader};

/// How long a checkpoint's offsets are waited for. Their commit goes on after that.
const COMMIT_WAIT: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
struct Position {
    partition: Partition,
    offset: i64,
    end: Option<i64>,
}

pub struct KafkaSource {
    table: KafkaTable,
    range: Range,
    setting: Setting,
    with_headers: bool,
    decoders: Arc<Decoders>,
    admin: Mutex<Option<Arc<Admin>>>,
    fetching: Mutex<Fetching>,
    /// Shared with the commit of offsets that is under way.
    committing: Arc<()>,
}

#[derive(Default)]
struct Fetching {
    fetcher: Option<Arc<Fetcher>>,
    feeds: HashMap<Partition, Arc<Feed>>,
}

impl KafkaSource {
    pub fn new(table: KafkaTable, columns: &[TableColumn], setting: Setting) -> Result<Self> {
        let is_wanted = |metadata: Metadata| columns.contains(&TableColumn::Metadata(metadata.key().into()));
        Ok(Self {
            range: table.range.clone()?,
            with_headers: is_wanted(Metadata::Headers) || is_wanted(Metadata::HeaderList),
            decoders: Arc::new(Decoders::new(table.shape.clone(), columns, setting.clone())),
            table,
            setting,
            admin: Mutex::default(),
            fetching: Mutex::default(),
            committing: Arc::default(),
        })
    }

    fn admin(&self) -> Result<Arc<Admin>> {
        let (mut admin, properties) = (self.admin.lock(), &self.table.properties);
        if let Some(admin) = &*admin {
            return Ok(admin.clone());
        }
        let config = properties.consumer(&self.setting.paths)?;
        Ok(admin.insert(Arc::new(Admin::new(config, properties.group.as_deref(), properties.patience)?)).clone())
    }

    fn start_fetcher(&self) -> Result<Arc<Fetcher>> {
        let properties = &self.table.properties;
        let config = FetchConfig {
            client: properties.consumer(&self.setting.paths)?,
            group: properties.group.clone(),
            memory: self.setting.room.memory,
            patience: properties.patience,
            skip_deleted: self.table.skip_deleted,
            with_headers: self.with_headers,
        };
        Ok(Arc::new(Fetcher::start(config, self.decoders.clone())?))
    }
}

fn id(partition: &Partition) -> String {
    format!("{}-{}", partition.topic, partition.number)
}

fn split(partition: Partition, offset: i64, end: Option<i64>) -> Split {
    let size = end.map_or(1, |end| end.saturating_sub(offset).max(0) as u64);
    Split { id: id(&partition), size, position: store(&Position { partition, offset, end }) }
}

impl Source for KafkaSource {
    fn splits(&self, _parallelism: u32, _order: RowOrder) -> Result<Vec<Split>> {
        let admin = self.admin()?;
        let partitions = self.table.topics.partitions(&admin, |name| Err(no_such_topic(name, &admin)))?;
        let ranges = self.range.fix(&partitions, &admin)?;
        Ok(partitions.into_iter().zip(ranges).map(|(partition, (start, end))| split(partition, start, end)).collect())
    }

    fn discovery(&self) -> Option<Discovery> {
        (!self.range.is_bounded()).then_some(Discovery { interval: self.table.discovery, splits_end: false })
    }

    /// A new partition is read from its start, whatever the startup mode, since all of it came after the job began.
    fn discover(&self, is_new: &mut dyn FnMut(&str) -> bool) -> Result<Vec<Split>> {
        let admin = self.admin()?;
        let mut partitions = self.table.topics.partitions(&admin, |name| {
            tracing::warn!("the Kafka topic \"{name}\" does not exist");
            Ok(())
        })?;
        // One that has ended here was deleted, so this is another of the same name.
        let has_ended = |partition: &Partition| {
            self.fetching.lock().feeds.get(partition).is_some_and(|feed| feed.state.lock().ended)
        };
        partitions.retain(|partition| is_new(&id(partition)) || has_ended(partition));
        let starts = admin.edges(&partitions, Offset::Beginning)?;
        partitions.iter().for_each(|partition| drop(self.fetching.lock().feeds.remove(partition)));
        Ok(partitions.into_iter().zip(starts).map(|(partition, start)| split(partition, start, None)).collect())
    }

    fn open(&self, split: &Split) -> Result<Box<dyn SplitReader>> {
        let Position { partition, offset, end } = load(&split.position)?;
        // A topic that has left the table's options ends where it is.
        let end = if self.table.topics.has(&partition.topic) { end } else { Some(offset) };
        let mut reader = Reader {
            feed: Arc::new(Feed::new(partition.clone(), offset, end)),
            fetcher: None,
            offset,
            offsets: Vec::new(),
            bad: Vec::new(),
        };
        if reader.feed.state.lock().is_complete() {
            return Ok(Box::new(reader));
        }
        let mut fetching = self.fetching.lock();
        let fetcher = fetching.fetcher.clone().map_or_else(|| self.start_fetcher(), Ok)?;
        reader.fetcher = Some(fetching.fetcher.insert(fetcher).clone());
        match fetching.feeds.get(&partition) {
            Some(feed) if feed.state.lock().position == offset => {
                reader.feed = feed.clone();
                return Ok(Box::new(reader));
            }
            // A consumer has one position in a partition.
            Some(_) => reader.fetcher = Some(self.start_fetcher()?),
            None => drop(fetching.feeds.insert(partition, reader.feed.clone())),
        }
        reader.fetcher.iter().for_each(|fetcher| fetcher.add(reader.feed.clone()));
        Ok(Box::new(reader))
    }

    /// The group's offsets are only for others to see and for new jobs to start from, so a failure is only logged.
    fn confirm(&self, splits: &[Split]) -> Result<()> {
        let properties = &self.table.properties;
        if properties.group.is_none() || !properties.commits_offsets {
            return Ok(());
        }
        let mut positions = splits.iter().map(|split| load(&split.position)).collect::<Result<Vec<Position>>>()?;
        positions.retain(|position| self.table.topics.has(&position.partition.topic));
        let admin = self.admin()?;
        // Commits must not overtake each other, so a checkpoint's offsets are left out while an earlier one's are stuck.
        if positions.is_empty() || Arc::strong_count(&self.committing) > 1 {
            return Ok(());
        }
        let committing = self.committing.clone();
        client::within(COMMIT_WAIT, move || {
            let offsets = client::list(positions.iter().map(|at| (&at.partition, Offset::Offset(at.offset))));
            if let Err(error) = offsets.and_then(|offsets| admin.consumer.commit(&offsets, CommitMode::Sync)) {
                tracing::warn!("{}", admin.consumer.context().explain("commit offsets to Kafka", &error));
            }
            admin.poll();
            drop(committing);
        });
        Ok(())
    }
}

struct Reader {
    feed: Arc<Feed>,
    /// `None` if there is nothing to fetch.
    fetcher: Option<Arc<Fetcher>>,
    offset: i64,
    /// Of the rows of the last batch.
    offsets: Vec<i64>,
    bad: Vec<BadRecord>,
}

impl SplitReader for Reader {
    fn read(&mut self, max_rows: usize) -> Result<Read> {
        let Some(fetcher) = &self.fetcher else { return Ok(Read::End) };
        fetcher.shared.failure.get().cloned().map_or(Ok(()), Err)?;
        let mut state = self.feed.state.lock();
        let Some(run) = state.runs.front().cloned() else {
            (state.position, self.offset, self.offsets) = (state.fetched, state.fetched, Vec::new());
            let pause = Duration::from_millis(if state.waker.is_some() { 10_000 } else { 10 });
            state.ended = state.is_complete();
            return Ok(match (state.ended, state.is_drained()) {
                (true, _) => Read::End,
                (_, true) => Read::Wait(pause),
                _ => Read::Busy(pause),
            });
        };
        let (start, bad_start) = state.taken;
        drop(state);

        let decoded = fetcher.shared.decoders.decode(&self.feed, &run)?;
        let offsets = &decoded.offsets;
        let mut end = offsets.len().min(start.saturating_add(max_rows.max(1)));
        while end < offsets.len() && offsets[end] == offsets[end - 1] {
            end += 1;
        }
        let is_last = end == offsets.len();
        self.offset = if is_last { run.records.end().unwrap_or(self.offset) } else { offsets[end] };
        let bad = decoded.bad[bad_start..].iter().take_while(|(offset, _)| is_last || *offset < self.offset);
        let bad: Vec<_> = bad.map(|(_, record)| record.clone()).collect();

        let mut state = self.feed.state.lock();
        (state.position, state.taken) = (self.offset, if is_last { (0, 0) } else { (end, bad_start + bad.len()) });
        if is_last {
            state.runs.pop_front();
        }
        self.bad.extend(bad);
        self.offsets = offsets[start..end].to_vec();
        Ok(match end - start {
            0 => Read::Busy(Duration::ZERO),
            rows if rows == offsets.len() => Read::Batch(decoded.batch.clone()),
            rows => Read::Batch(decoded.batch.slice(start, rows)),
        })
    }

    fn take_bad_records(&mut self) -> Vec<BadRecord> {
        std::mem::take(&mut self.bad)
    }

    fn place(&self, row: usize) -> Option<String> {
        Some(self.feed.partition.at(*self.offsets.get(row)?))
    }

    fn position(&self) -> Vec<u8> {
        let end = self.feed.state.lock().end;
        store(&Position { partition: self.feed.partition.clone(), offset: self.offset, end })
    }

    fn spread_over(&mut self, cores: usize) {
        self.fetcher.iter().for_each(|fetcher| fetcher.shared.decoders.spread_over(cores));
    }

    fn wake_with(&mut self, waker: Waker) {
        self.feed.state.lock().waker = Some(waker);
    }

    fn lag(&self) -> Option<u64> {
        let state = self.feed.state.lock();
        let end = state.end.or(state.high.map(|high| high.max(state.fetched)))?;
        Some((end - if state.runs.is_empty() { state.fetched } else { self.offset }).max(0) as u64)
    }
}
