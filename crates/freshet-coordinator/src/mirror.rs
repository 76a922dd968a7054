//! A second store that follows the cluster's own, and is at every instant a storage that a cluster can start on.
//!
//! Whatever a record names is copied before it, and deleted only after it. Records keep their numbers, but have term 0.
//!
//! Whoever restores from the mirror first leaves a mark there, and then reads: a coordinator its lease, and a submission
//! the job's [`RESTORED`] file. This side writes a record, then looks for those marks, and only then deletes. So a restore
//! either sees that record or stops the deletion. A copy that was on its way may still land, but the restored histories
//! [leap](crate::history) past every number that this side can reach, so it is never their latest.

mod documents;
mod jobs;

use std::time::Duration;

use bytes::Bytes;
use freshet_data::{Error, Result};
use freshet_net::Storage;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore, watch};
use tokio::time::{sleep, timeout};

use crate::layout::{IDENTITY, LEASE, MIRROR_OF, keep_private};
use crate::records::{Records, probe, seal};
use crate::sweep::{self, Sweeper};

/// In a job's folder. It says where the job was restored to.
pub const RESTORED: &str = "restored";

/// The least time between two copies of one job or document, and between two looks at the mirror.
pub const PAUSE: Duration = Duration::from_secs(1);
/// For a small request. One that carries a file is given far longer.
const ANSWER_TIME: Duration = Duration::from_secs(15);
/// Over all jobs. Each holds up to three parts in memory.
const FILES_AT_ONCE: usize = 4;

/// The mirror, during one term.
pub struct Mirror {
    primary: Storage,
    pub target: Storage,
    /// Drawn at random for the primary. A storage that was wiped has another, and so cannot wipe the mirror too.
    identity: OnceCell<Bytes>,
    /// Whether the mirror could be written at the last look, once there has been one.
    health: watch::Sender<Option<Result<()>>>,
    /// Changes when the mirror is found empty, so that all must be copied again.
    pub emptied: watch::Sender<()>,
    documents_error: Mutex<Option<Error>>,
    transfers: Semaphore,
}

impl Mirror {
    pub fn new(primary: Storage, target: Storage) -> Self {
        Self {
            primary,
            target,
            identity: OnceCell::new(),
            health: watch::Sender::new(None),
            emptied: watch::Sender::new(()),
            documents_error: Mutex::default(),
            transfers: Semaphore::new(FILES_AT_ONCE),
        }
    }

    /// Does all that is not one job's. It never ends.
    pub async fn maintain(&self) {
        tokio::join!(self.watch(), self.follow_documents(), self.sweep());
    }

    async fn watch(&self) {
        loop {
            let silent = |_| Err(Error::unavailable(format!("the mirror at {} does not answer", self.target)));
            let health = timeout(ANSWER_TIME, self.claim()).await.unwrap_or_else(silent);
            let was_well = self.health.send_replace(Some(health.clone())).map(|before| before.is_ok());
            match health {
                Ok(()) if was_well != Some(true) => tracing::info!("mirroring to {}", self.target),
                Err(error) if was_well != Some(false) => tracing::warn!("cannot mirror: {error}"),
                _ => {}
            }
            sleep(PAUSE).await;
        }
    }

    async fn sweep(&self) {
        let mut sweeper = Sweeper::new(self.target.clone());
        loop {
            let swept = self.while_well(sweeper.sweep(self.check())).await;
            swept.unwrap_or_else(|error| tracing::debug!("cannot sweep the mirror: {error}"));
            sleep(sweep::INTERVAL).await;
        }
    }

    /// Gives `work` up as soon as the mirror is seen to be out of reach, or no longer this cluster's.
    async fn while_well(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let mut health = self.health.subscribe();
        drop(health.wait_for(Option::is_some).await);
        let ill = async { health.wait_for(|health| matches!(health, Some(Err(_)))).await.ok()?.clone() };
        tokio::select! {
            biased;
            Some(error) = ill => error,
            done = work => done,
        }
    }

    /// Makes the mirror this cluster's, if it is nobody's.
    async fn claim(&self) -> Result<()> {
        if self.owner().await?.is_none() {
            probe(&self.target).await?;
            keep_private(&self.target).await?;
            self.target.join(MIRROR_OF).create(self.identity().await?).await?;
            self.emptied.send_replace(());
        }
        self.check().await
    }

    /// Fails unless the mirror is still this cluster's.
    async fn check(&self) -> Result<()> {
        let target = &self.target;
        match self.owner().await? {
            Some(owner) if owner == self.identity().await? => Ok(()),
            Some(_) => Err(Error::failed(format!("{target} is the mirror of another storage, so it is left as it is"))
                .with_hint("restore from it, or give --mirror an empty folder")),
            None => Err(Error::unavailable(format!("the mirror at {target} has been emptied"))),
        }
    }

    async fn owner(&self) -> Result<Option<Bytes>> {
        let (leases, mark) = (self.target.join(LEASE), self.target.join(MIRROR_OF));
        let (leases, owner) =
            tokio::try_join!(leases.list(), mark.get()).map_err(|error| error.context(&self.target))?;
        if leases.is_empty() {
            return Ok(owner);
        }
        Err(Error::failed(format!("a coordinator has run on {}, so it is left as it is", self.target))
            .with_hint("if the jobs have moved there, stop this cluster; otherwise give --mirror an empty folder"))
    }

    async fn identity(&self) -> Result<&Bytes> {
        let draw = async || {
            let drawn = Bytes::from(format!("{:032x}\n", fastrand::u128(..)));
            let stored = self.primary.join(IDENTITY).create(&drawn).await?;
            stored.ok_or_else(|| Error::unavailable("two coordinators named the storage at once"))
        };
        self.identity.get_or_try_init(draw).await
    }

    /// Copies the modules that `naming` names and `earlier` does not. Copying one anew keeps it from being swept.
    async fn copy_modules(&self, naming: &[u8], earlier: &[u8]) -> Result<()> {
        let (ids, known) = (sweep::module_ids(naming), sweep::module_ids(earlier));
        let mut new = ids.difference(&known).peekable();
        if new.peek().is_none() {
            return Ok(());
        }
        let stored = self.primary.modules().list().await?;
        for id in new.filter(|id| stored.iter().any(|module| module.location.as_ref().starts_with(**id))) {
            let _turn = self.transfers.acquire().await;
            self.target.module(id).put(self.primary.module(id).read().await?).await?;
        }
        Ok(())
    }
}

async fn append(records: &Records, number: u64, record: &impl prost::Message) -> Result<()> {
    // An earlier leader may have copied the same record, in other bytes.
    if records.create(number, &seal(record)).await? || records.highest().await? == Some(number) {
        return Ok(());
    }
    let folder = records.file(number).parent().parent();
    Err(Error::failed(format!("{folder} has a later record than the storage, so it is left as it is"))
        .with_hint("restore from it, or delete that folder"))
}

#[cfg(test)]
mod tests;
