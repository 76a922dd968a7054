//! The history of a job or a document: numbered records, of which the latest says all there is to know about it.
//!
//! Every record carries its writer's term. Once a later term has written one, every update by an earlier term fails,
//! so a deposed leader can neither complete a checkpoint nor have its sinks commit.
//!
//! A record of term 0 is a mirror's copy. The next one leaps to a number that the original history will never reach, so no
//! late copy can follow it, and no run, state file or sink's file of the two sites has the same name.

use std::time::Duration;

use freshet_data::{Error, ErrorKind, Result};
use freshet_net::Storage;
use freshet_plan::proto::{Goal, JobRecord};
use prost::Message;

use crate::records::{self, Records, seal, unseal};

pub const FOLDER: &str = "history";
/// At 20 checkpoints a second, this takes 1,700 years.
const LEAP: u64 = 1 << 40;

/// Of a record of the job in `folder`, from the top of the storage.
pub fn path(folder: &str, number: u64) -> String {
    format!("{folder}/{FOLDER}/{}", records::name(number))
}

type Listener = Box<dyn Fn(&Error) + Send + Sync>;

pub trait Signed: Message + Clone + Default {
    /// The term and the writer.
    fn signature(&mut self) -> (&mut u64, &mut u64);

    fn in_place_of_damaged(error: &Error) -> Self;
}

impl Signed for JobRecord {
    fn signature(&mut self) -> (&mut u64, &mut u64) {
        (&mut self.term, &mut self.writer)
    }

    /// The job looks failed: an older record would repeat committed rows.
    fn in_place_of_damaged(error: &Error) -> Self {
        Self { goal: Goal::Failed.into(), error: error.to_string(), ..Self::default() }
    }
}

pub struct History<R = JobRecord> {
    pub records: Records,
    term: u64,
    writer: u64,
    /// 0 while there is no record.
    number: u64,
    record: R,
    /// Why the latest record cannot be read.
    damage: Option<Error>,
    /// Told why, while an update waits for the store.
    pub on_outage: Option<Listener>,
}

impl<R: Signed> History<R> {
    /// Without a `term`, it takes one that fences all earlier writers.
    pub async fn open(job: &Storage, term: Option<u64>) -> Result<Self> {
        let records = Records::new(job.join(FOLDER));
        let writer = fastrand::u64(..);
        let mut history =
            Self { records, term: 0, writer, number: 0, record: R::default(), damage: None, on_outage: None };
        history.reload().await?;
        history.term = term.unwrap_or(*history.record.signature().0 + 1);
        Ok(history)
    }

    pub fn record(&self) -> &R {
        &self.record
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn damage(&self) -> Option<&Error> {
        self.damage.as_ref()
    }

    /// Appends the latest record as `change` leaves it; `change` is also given the new record's number. Waits out any
    /// outage of the store, and fails only when it has been fenced.
    pub async fn update(&mut self, change: impl Fn(&mut R, u64)) -> Result<()> {
        loop {
            let (&mut term, &mut writer) = self.record.signature();
            if term > self.term || term == self.term && writer != self.writer {
                return Err(Error::failed("another process has taken this job over, on the same storage"));
            }
            let is_copy = term == 0 && self.number > 0 && self.damage.is_none();
            let number = if is_copy { (self.number / LEAP + 1) * LEAP } else { self.number + 1 };
            let mut record = self.record.clone();
            change(&mut record, number);
            let (term, writer) = record.signature();
            (*term, *writer) = (self.term, self.writer);
            let (bytes, mut patience) = (seal(&record), Patience::default());
            let created = loop {
                match self.records.create(number, &bytes).await {
                    Ok(created) => break created,
                    Err(error) => {
                        self.on_outage.iter().for_each(|tell| tell(&error));
                        patience.wait(error).await?;
                    }
                }
            };
            if created {
                (self.number, self.record, self.damage) = (number, record, None);
                return Ok(());
            }
            // An earlier term may still have been writing, and then this one goes on from what that left.
            while let Err(error) = self.reload().await {
                patience.wait(error).await?;
            }
            if *self.record.signature().1 == self.writer && self.number == number {
                return Ok(());
            }
        }
    }

    async fn reload(&mut self) -> Result<()> {
        let Some((number, bytes)) = self.records.latest().await? else { return Ok(()) };
        (self.number, self.record, self.damage) = match unseal(&bytes, &self.records.file(number)) {
            Ok(record) => (number, record, None),
            Err(error) => (number, R::in_place_of_damaged(&error), Some(error)),
        };
        Ok(())
    }
}

/// Pauses that grow, between attempts to reach something that is unavailable.
#[derive(Default)]
pub struct Patience(Duration);

impl Patience {
    /// Returns the error if trying again cannot help.
    pub async fn wait(&mut self, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::Unavailable {
            return Err(error);
        }
        if self.0.is_zero() {
            tracing::warn!("{error}; trying again until it works");
        }
        self.0 = (self.0 * 2).clamp(Duration::from_millis(50), Duration::from_secs(1));
        tokio::time::sleep(self.0).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use object_store::memory::InMemory;

    use super::*;

    #[tokio::test]
    async fn a_later_term_goes_on_from_the_last_record_and_fences_the_earlier_one() {
        let job = Storage::of(Arc::new(InMemory::new()));
        let checkpoint = |record: &mut JobRecord, _| record.last_checkpoint += 1;
        let mut old = <History>::open(&job, Some(1)).await.unwrap();
        old.update(checkpoint).await.unwrap();
        let mut new = <History>::open(&job, Some(2)).await.unwrap();
        old.update(checkpoint).await.unwrap();
        new.update(|_, _| {}).await.unwrap();
        assert_eq!(new.record().last_checkpoint, 2);

        new.update(checkpoint).await.unwrap();
        new.records.prune(|number| number < new.number()).await.unwrap();
        assert!(old.update(checkpoint).await.unwrap_err().message().contains("taken this job over"));
        assert_eq!(<History>::open(&job, None).await.unwrap().record().last_checkpoint, 3);
    }
}
