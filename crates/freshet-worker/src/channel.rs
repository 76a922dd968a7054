//! An ordered channel from one task to another, in this process or across the network.
//!
//! A batch needs a credit, which the receiver gives back when it takes the batch. Nothing else needs one, so a barrier
//! is never held up at the sender, and a channel that is not being read never stalls another.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use freshet_data::{ChangeBatch, Result};
use freshet_plan::proto::frame::Kind;
use freshet_plan::proto::{Barrier, Credit, Frame, Nothing, Time};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use crate::bell::{Bell, Reason};
use crate::codec::encode_batch;
use crate::meter::Account;
use crate::pace::FIRST_ROWS;

pub enum Message {
    /// From a task in this process.
    Batch(ChangeBatch),
    /// Anything else. A batch from another process is decoded by the task that takes it.
    Frame(Kind),
}

impl Message {
    pub fn has_rows(&self) -> bool {
        matches!(self, Self::Batch(_) | Self::Frame(Kind::Batch(_)))
    }
}

/// What waits for a task, channel by channel.
pub struct Inbox {
    pub queues: Mutex<Vec<VecDeque<Message>>>,
    bell: Arc<Bell>,
}

impl Inbox {
    pub fn new(channels: usize, bell: Arc<Bell>) -> Self {
        Self { queues: Mutex::new((0..channels).map(|_| VecDeque::new()).collect()), bell }
    }

    pub fn push(&self, queue: usize, message: Message) {
        let mut queues = self.queues.lock();
        match (queues[queue].back_mut(), message) {
            // Watermarks need no credit, so they would otherwise pile up before a task that is stuck.
            (Some(Message::Frame(Kind::Time(last))), Message::Frame(Kind::Time(time))) => *last = time,
            (_, message) => queues[queue].push_back(message),
        }
        drop(queues);
        self.bell.ring(Reason::Input);
    }
}

/// A sender's credits on one channel.
pub struct Credits {
    available: AtomicUsize,
    total: usize,
    rows: AtomicUsize,
    bell: Arc<Bell>,
}

impl Credits {
    pub fn new(total: usize, bell: Arc<Bell>) -> Self {
        Self { available: total.into(), total, rows: FIRST_ROWS.into(), bell }
    }

    /// Blocks until there is one.
    pub fn take(&self) -> Result<()> {
        while self.available.load(SeqCst) == 0 {
            self.bell.meter.during(Account::Blocked, || self.bell.wait(Reason::Room, None))?;
        }
        self.available.fetch_sub(1, SeqCst);
        Ok(())
    }

    /// Returns one, and says how many rows the receiver now wants in a batch.
    pub fn give(&self, rows: usize) {
        self.rows.store(rows.max(1), Relaxed);
        // Waking the sender for every batch would have the two threads take turns on a core.
        if self.available.fetch_add(1, SeqCst) + 1 == self.total.div_ceil(2) {
            self.bell.ring(Reason::Room);
        }
    }
}

pub enum Destination {
    Local { inbox: Arc<Inbox>, queue: usize },
    Remote { frames: UnboundedSender<Frame>, channel: u32 },
}

/// The sending end.
pub struct Link {
    pub destination: Destination,
    pub credits: Arc<Credits>,
}

impl Link {
    /// The most rows that the receiver wants in a batch.
    pub fn rows(&self) -> usize {
        self.credits.rows.load(Relaxed)
    }

    /// Blocks until the channel has room.
    pub fn send(&self, batch: ChangeBatch) -> Result<()> {
        self.credits.take()?;
        match &self.destination {
            Destination::Local { inbox, queue } => inbox.push(*queue, Message::Batch(batch)),
            Destination::Remote { .. } => self.push(Kind::Batch(encode_batch(&batch)?)),
        }
        Ok(())
    }

    pub fn mark(&self, marker: Marker) {
        self.push(match marker {
            Marker::Time(time) => Kind::Time(time),
            Marker::Flush => Kind::Flush(Nothing {}),
            Marker::Barrier(barrier) => Kind::Barrier(barrier),
            Marker::End => Kind::End(Nothing {}),
        });
    }

    fn push(&self, kind: Kind) {
        match &self.destination {
            Destination::Local { inbox, queue } => inbox.push(*queue, Message::Frame(kind)),
            // Whoever carries the frames reports a broken connection.
            Destination::Remote { frames, channel } => drop(frames.send(Frame { channel: *channel, kind: Some(kind) })),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Marker {
    Time(Time),
    /// A source upstream is waiting for data, so nothing should be held back.
    Flush,
    Barrier(Barrier),
    /// No more rows will come. Barriers still do.
    End,
}

/// How the receiving end gives credits back.
pub enum Refund {
    Local(Arc<Credits>),
    Remote { credits: UnboundedSender<Credit>, channel: u32 },
}

impl Refund {
    pub fn give(&self, rows: usize) {
        match self {
            Self::Local(credits) => credits.give(rows),
            Self::Remote { credits, channel } => {
                let _ = credits.send(Credit { channel: *channel, rows: u32::try_from(rows).unwrap_or(u32::MAX) });
            }
        }
    }
}
