//! What a sink's checkpoints hold, and what a commit makes of it. No I/O and no clock.
//!
//! Writers leave hidden *pieces*. A commit turns each group of a partition's pieces into one file, and keeps in the
//! ledger the pieces that are still held and the partitions that are still to be committed.
//! Invariant: the groups depend only on the checkpoint and its watermark, so whoever repeats a commit, in any process
//! and under any options, makes the same files of the same pieces.

use std::collections::BTreeMap;
use std::mem::take;

use serde::{Deserialize, Serialize};

/// The files that one join has open.
const MOST_JOINED: usize = 64;
/// The pieces that a partition may hold before some are joined into a hidden one. This bounds a checkpoint's size.
const MOST_HELD: usize = if cfg!(test) { 4 } else { 16 };

/// In the name of a joined piece, between its [`origin`] and its [`serial`].
const JOINED: char = 'j';

/// One writer's part of a checkpoint.
#[derive(Serialize, Deserialize)]
pub struct Prepared {
    /// The table's folder, which holds the pieces.
    pub root: String,
    pub partitions: Partitions,
    /// From writer 0, if the sink commits centrally or has done so before an edit.
    pub ledger: Option<Ledger>,
    /// From writer 0 of an `INSERT OVERWRITE`: an empty piece, which is there until the old files have been removed.
    pub overwrite: Option<String>,
}

/// By folder, from the table's own.
pub type Partitions = BTreeMap<String, Partition>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Partition {
    pub pieces: Vec<Piece>,
    /// When it last got rows.
    pub written: i64,
    pub due: Option<Due>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Piece {
    /// What it is called once it is published. Names sort in the order of writing.
    pub name: String,
    pub size: u64,
    pub opened: i64,
    /// Whether it was written for a table that has been edited since, and is not joined with later pieces.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sealed: bool,
}

/// When a partition is committed, if the input has not ended before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Due {
    /// Once the clock shows this.
    Clock(i64),
    /// Once the watermark is past this.
    Watermark(i64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    /// Pieces are joined up to this size.
    pub join_size: u64,
    pub hold: Option<Hold>,
    /// Whether rows must keep their order from file to file.
    pub ordered: bool,
    /// Pieces that were written under the same one can be joined.
    pub layout: u64,
}

/// For how many milliseconds a file may grow, and may get no rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub rollover: i64,
    pub inactivity: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ledger {
    pub checkpoint: u64,
    /// The clock at that checkpoint.
    pub now: i64,
    pub rules: Rules,
    pub partitions: Partitions,
}

/// Pieces that become one file, which is named after the last of them.
#[derive(Debug)]
pub struct Group {
    /// `None` if the file is another piece.
    pub folder: Option<String>,
    pub name: String,
    pub pieces: Vec<Piece>,
}

impl Group {
    pub fn of(folder: &str, pieces: Vec<Piece>) -> Option<Self> {
        Some(Self { folder: Some(folder.to_owned()), name: pieces.last()?.name.clone(), pieces })
    }
}

impl Ledger {
    /// All that a checkpoint holds. One that took over from another has that one's ledger too.
    pub fn of(mut prepared: Vec<Prepared>) -> Self {
        let ledgers = prepared.iter_mut().filter_map(|prepared| prepared.ledger.take());
        let mut ledger = ledgers.max_by_key(|ledger| ledger.checkpoint).unwrap_or_default();
        for (folder, more) in prepared.into_iter().flat_map(|prepared| prepared.partitions) {
            let partition = ledger.partitions.entry(folder).or_default();
            partition.pieces.extend(more.pieces);
            partition.written = partition.written.max(more.written);
            partition.due = partition.due.into_iter().chain(more.due).min();
        }
        ledger.partitions.values_mut().for_each(|partition| partition.pieces.sort());
        ledger
    }

    /// As a later checkpoint holds it. Other rules take effect only here, so that no restore can take them back.
    pub fn carried(&self, checkpoint: u64, now: i64, rules: Rules, commits_partitions: bool) -> Self {
        let mut partitions = self.partitions.clone();
        for partition in partitions.values_mut() {
            for piece in &mut partition.pieces {
                piece.sealed = rules.layout != self.rules.layout;
            }
            partition.due = partition.due.filter(|_| commits_partitions);
        }
        Self { checkpoint, now, rules, partitions }
    }

    /// Takes out the files that are full or old enough.
    pub fn roll(&mut self) -> Vec<Group> {
        let (Rules { join_size, hold, ordered, .. }, mut groups) = (self.rules, Vec::new());
        for (folder, partition) in &mut self.partitions {
            let mut open = Vec::new();
            for piece in take(&mut partition.pieces) {
                if piece.sealed || piece.size >= join_size && !ordered {
                    groups.extend(Group::of(folder, vec![piece]));
                    continue;
                }
                if size(&open) + piece.size > join_size || open.len() == MOST_JOINED {
                    groups.extend(Group::of(folder, take(&mut open)));
                }
                open.push(piece);
            }
            let opened = open.iter().map(|piece| piece.opened).min().unwrap_or(self.now);
            // A time far ahead was taken on a worker whose clock was wrong, and must not hold rows until it comes.
            let age = |time: i64| (self.now - time).abs();
            let young = |hold: Hold| age(opened) < hold.rollover && age(partition.written) < hold.inactivity;
            if size(&open) >= join_size || !hold.is_some_and(young) {
                groups.extend(Group::of(folder, open));
                continue;
            }
            groups.extend(shorten(&mut open));
            partition.pieces = open;
        }
        self.drop_settled();
        groups
    }

    /// Takes out the partitions that are due, and their pieces.
    pub fn reach(&mut self, watermark: i64) -> (Vec<Group>, Vec<String>) {
        let (mut groups, mut folders) = (Vec::new(), Vec::new());
        let reached = |due| match due {
            Due::Clock(time) => self.now >= time,
            Due::Watermark(time) => watermark > time,
        };
        for (folder, partition) in &mut self.partitions {
            if watermark == i64::MAX || partition.due.is_some_and(reached) {
                groups.extend(Group::of(folder, take(&mut partition.pieces)));
                folders.extend(partition.due.take().map(|_| folder.clone()));
            }
        }
        self.drop_settled();
        (groups, folders)
    }

    /// Takes out every piece. Partitions still await their commits.
    pub fn release(&mut self) -> Vec<Group> {
        let group = |(folder, partition): (&String, &mut Partition)| Group::of(folder, take(&mut partition.pieces));
        let groups = self.partitions.iter_mut().filter_map(group).collect();
        self.drop_settled();
        groups
    }

    fn drop_settled(&mut self) {
        self.partitions.retain(|_, partition| !partition.pieces.is_empty() || partition.due.is_some());
    }
}

fn size(pieces: &[Piece]) -> u64 {
    pieces.iter().map(|piece| piece.size).sum()
}

/// A piece's name without its extension, or for a joined one that of the first piece in it.
pub fn origin(name: &str) -> &str {
    name.split([JOINED, '.']).next().unwrap_or(name)
}

/// `RUN-CHECKPOINT-WRITER-N` and the extension: the piece's own, or for a joined one that of the last piece in it.
pub fn serial(name: &str) -> &str {
    let own = || name.splitn(4, '-').last().unwrap_or(name);
    name[..name.find('.').unwrap_or(name.len())].find(JOINED).map_or_else(own, |at| &name[at + 1..])
}

/// The run that a [`serial`], or a draft's name after its stem, starts with.
pub fn run_of(serial: &str) -> Option<u64> {
    serial.trim_start_matches('r').split('-').next()?.parse().ok()
}

/// Joins the last of too many held pieces into one. Those that outweigh what follows are spared, so that a row is
/// copied only a few times however long its file grows.
fn shorten(held: &mut Vec<Piece>) -> Option<Group> {
    if held.len() < MOST_HELD {
        return None;
    }
    let spared = (0..MOST_HELD - 2).take_while(|&at| 2 * held[at].size > size(&held[at + 1..])).count();
    let pieces = held.split_off(spared);
    let (first, last) = (&pieces.first()?.name, &pieces.last()?.name);
    let opened = pieces.iter().map(|piece| piece.opened).min()?;
    let name = format!("{}{JOINED}{}", origin(first), serial(last));
    held.push(Piece { name: name.clone(), size: size(&pieces), opened, sealed: false });
    Some(Group { folder: None, name, pieces })
}
