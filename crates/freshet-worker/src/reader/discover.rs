//! Finds the splits that a source gains while it is read, on a thread of its own so that no barrier waits for a listing.
//!
//! Every reader that takes new splits looks for itself, and takes those whose id hashes to it. All start from the same
//! knowledge of the restored checkpoint, so a split is taken once, and it is in a checkpoint once its reader has it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, TryRecvError, channel};
use std::time::{Duration, Instant};

use freshet_connectors::{Discovery, Source, Split};
use freshet_data::{Error, ErrorKind, Result};
use freshet_plan::proto::NodeState;
use xxhash_rust::xxh3::xxh3_64;

use crate::bell::{Bell, Reason};

/// A finished split is forgotten once it has been gone this long. Sooner, a folder that was briefly unmounted would be
/// read again.
const MEMORY: Duration = Duration::from_secs(3600);

/// How a checkpoint remembers a finished split.
pub fn hash(id: &str) -> u64 {
    xxh3_64(id.as_bytes())
}

#[derive(Default)]
pub struct Found {
    pub new: Vec<Split>,
    pub forgotten: Vec<u64>,
}

/// The ids that one of several readers takes.
#[derive(Clone, Copy)]
pub struct Share {
    pub index: u32,
    pub takers: u32,
}

impl Share {
    pub fn has(self, hash: u64) -> bool {
        hash % u64::from(self.takers) == u64::from(self.index)
    }
}

/// Dropping it ends the search.
pub struct Finder {
    found: Receiver<Result<Found>>,
    _alive: Sender<()>,
    /// Until then there may be splits that should hold the watermark back.
    pub has_looked: bool,
}

impl Finder {
    pub fn start(
        source: Arc<dyn Source>,
        discovery: Discovery,
        restored: &NodeState,
        share: Share,
        bell: Arc<Bell>,
    ) -> Result<Self> {
        let known = restored.splits.iter().map(|split| hash(&split.id)).chain(restored.finished_splits.iter().copied());
        let mut seen: HashMap<_, _> = known.filter(|&id| share.has(id)).map(|id| (id, Instant::now())).collect();
        let ((report, found), (alive, dropped)) = (channel(), channel::<()>());
        let search = move || {
            for round in 0u64.. {
                match look(source.as_ref(), discovery, share, &mut seen) {
                    Err(error) if round > 0 && error.kind() == ErrorKind::Unavailable => {
                        tracing::warn!("cannot look for new input: {error}");
                    }
                    outcome => drop(report.send(outcome)),
                }
                bell.ring(Reason::Input);
                if discovery.interval.is_none_or(|pause| dropped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout))
                {
                    break;
                }
            }
        };
        let spawned = freshet_log::thread("discover").spawn(search);
        spawned.map_err(|error| Error::unavailable(format!("cannot start a thread: {error}")))?;
        Ok(Self { found, _alive: alive, has_looked: false })
    }

    pub fn take(&mut self) -> Result<Option<Found>> {
        let found = match self.found.try_recv() {
            Err(TryRecvError::Disconnected) if !self.has_looked => return Err(Error::internal("a listing panicked")),
            found => found.ok().transpose()?,
        };
        self.has_looked |= found.is_some();
        Ok(found)
    }
}

/// `seen` has each split that is known, with the time at which it was last there.
fn look(source: &dyn Source, discovery: Discovery, share: Share, seen: &mut HashMap<u64, Instant>) -> Result<Found> {
    let now = Instant::now();
    let new = source.discover(&mut |id| {
        let id = hash(id);
        share.has(id) && seen.get_mut(&id).map(|last| *last = now).is_none()
    })?;
    seen.extend(new.iter().map(|split| (hash(&split.id), now)));
    let forgotten = seen.extract_if(|_, last| discovery.splits_end && now - *last > MEMORY);
    Ok(Found { new, forgotten: forgotten.map(|(id, _)| id).collect() })
}
