//! Stands for the lease, and leads whenever it holds it.

use std::time::{Duration, Instant};

use freshet_data::Result;
use freshet_net::Storage;
use freshet_plan::proto::LeaseRecord;
use futures::TryFutureExt;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::history::Patience;
use crate::layout::{LEASE, keep_private};
use crate::leader::Leader;
use crate::lease::{Action, EXPIRY, Event, Lease};
use crate::office::Office;
use crate::records::{Records, probe, seal, unseal};

const RELEASE_TIME: Duration = Duration::from_secs(2);

impl Office {
    /// Stands by or leads until `shutdown` resolves, and then gives the lease up. `address` is one that no other
    /// coordinator on this storage can have at the same time, if this one has such.
    pub async fn hold(
        &self,
        storage: &Storage,
        mirror: Option<&Storage>,
        address: Option<String>,
        shutdown: impl Future<Output = ()>,
    ) -> Result<()> {
        let record =
            LeaseRecord { holder: fastrand::u64(..), address: address.clone().unwrap_or_default(), released: false };
        let records = Records::new(storage.join(LEASE));
        let mut candidate = Candidate { records, record, lease: Lease::new(address), action: Action::Read };
        let (terms, term) = watch::channel(None);
        let outcome = tokio::select! {
            refused = candidate.stand(storage, self, terms) => refused,
            failed = lead(storage, mirror, self, term) => failed,
            () = shutdown => Ok(()),
        };
        self.install(None);
        if let (Some(_), Action::Create(number)) = (candidate.lease.term(), candidate.action) {
            let released = seal(&LeaseRecord { released: true, ..candidate.record });
            // Without this, a standby only has to wait for the lease to expire.
            drop(timeout(RELEASE_TIME, candidate.records.create(number, &released)).await);
        }
        outcome
    }
}

/// The shell around the [`Lease`].
struct Candidate {
    records: Records,
    record: LeaseRecord,
    lease: Lease,
    action: Action,
}

impl Candidate {
    /// Only ends if the store is not fit for a cluster.
    async fn stand(&mut self, storage: &Storage, office: &Office, terms: watch::Sender<Option<u64>>) -> Result<()> {
        let mut patience = Patience::default();
        while let Err(error) = probe(storage).and_then(|()| keep_private(storage)).await {
            patience.wait(error).await?;
        }
        tracing::info!("standing by for the lease in {storage}");
        let (start, mut reachable) = (Instant::now(), true);
        loop {
            let event = match timeout(EXPIRY, self.act()).await {
                Ok(Ok(event)) => event,
                failed => {
                    if reachable {
                        let why = failed.ok().and_then(Result::err).map(|error| error.to_string());
                        tracing::warn!(
                            "cannot reach the lease: {}",
                            why.as_deref().unwrap_or("the storage does not answer")
                        );
                    }
                    Event::Unreachable
                }
            };
            reachable = !matches!(event, Event::Unreachable);
            if let (Event::Created(true), Action::Create(number)) = (&event, self.action) {
                office.note_renewal();
                let records = self.records.clone();
                // The one before is kept for standbys that have just listed it.
                tokio::spawn(async move { records.prune(|old| old + 1 < number).await });
            }
            let pause;
            (pause, self.action) = self.lease.step(start.elapsed(), event);
            terms.send_if_modified(|term| std::mem::replace(term, self.lease.term()) != *term);
            sleep(pause).await;
        }
    }

    async fn act(&self) -> Result<Event> {
        Ok(match self.action {
            // A damaged record names no holder, and expires like any other.
            Action::Read => Event::Read(
                self.records
                    .latest()
                    .await?
                    .map(|(number, bytes)| (number, unseal(&bytes, &self.records.file(number)).unwrap_or_default())),
            ),
            Action::Create(number) => Event::Created(self.records.create(number, &seal(&self.record)).await?),
        })
    }
}

/// Keeps the office in step with the lease.
async fn lead(
    storage: &Storage,
    mirror: Option<&Storage>,
    office: &Office,
    mut terms: watch::Receiver<Option<u64>>,
) -> Result<()> {
    while terms.changed().await.is_ok() {
        office.install(None);
        let Some(term) = *terms.borrow_and_update() else {
            tracing::warn!("another coordinator has taken the lease");
            continue;
        };
        let mut patience = Patience::default();
        while terms.has_changed().is_ok_and(|changed| !changed) {
            match Leader::recover(storage, mirror, term).await {
                Ok(leader) => {
                    tracing::info!("leading, in term {term}");
                    office.install(Some(leader));
                    break;
                }
                Err(error) => patience.wait(error).await?,
            }
        }
    }
    Ok(())
}
