//! Keeps the mirror's documents, and the plain files that they speak of, up to date.

use std::collections::{BTreeMap, BTreeSet};

use freshet_data::Result;
use freshet_plan::proto::DocumentRecord;
use tokio::time::sleep;

use super::{Mirror, PAUSE, append};
use crate::history::{self, History};
use crate::layout::{DOCUMENTS, PLAIN};
use crate::records::Records;

/// The number of each document's latest record.
type Numbers = BTreeMap<String, u64>;

impl Mirror {
    pub(super) async fn follow_documents(&self) {
        let (mut copied, mut emptied) = (Numbers::new(), self.emptied.subscribe());
        loop {
            if emptied.borrow_and_update().has_changed() {
                copied.clear();
            }
            let outcome = self.while_well(self.copy_documents(&mut copied)).await;
            *self.documents_error.lock() = outcome.err();
            sleep(PAUSE).await;
        }
    }

    /// Why the last attempt to copy them failed.
    pub fn check_documents(&self) -> Result<()> {
        self.documents_error.lock().clone().map_or(Ok(()), Err)
    }

    pub(super) async fn copy_documents(&self, copied: &mut Numbers) -> Result<()> {
        let mut latest = Numbers::new();
        for object in self.primary.join(DOCUMENTS).list().await? {
            let record = object.location.as_ref().rsplit_once(&format!("/{}/", history::FOLDER));
            if let Some((name, Ok(number))) = record.map(|(name, number)| (name, number.parse::<u64>())) {
                let highest = latest.entry(name.to_owned()).or_default();
                *highest = number.max(*highest);
            }
        }
        latest.retain(|name, number| copied.get(name) != Some(number));
        let (mut histories, mut damage) = (Vec::new(), None);
        for name in latest.into_keys() {
            let history = History::<DocumentRecord>::open(&self.primary.join(DOCUMENTS).join(&name), None).await?;
            match history.damage() {
                Some(error) => damage = Some(error.clone()),
                None => histories.extend((history.number() > 0).then_some((name, history))),
            }
        }
        // Only now, so that they have all that those records speak of.
        for folder in PLAIN.iter().filter(|_| !histories.is_empty()) {
            self.copy_plain(folder).await?;
        }
        for (name, history) in histories {
            self.copy_document(&name, &history).await?;
            copied.insert(name, history.number());
        }
        damage.map_or(Ok(()), Err)
    }

    async fn copy_document(&self, name: &str, history: &History<DocumentRecord>) -> Result<()> {
        let records = Records::new(self.target.join(DOCUMENTS).join(name).join(history::FOLDER));
        let (number, copy) = (history.number(), DocumentRecord { term: 0, writer: 0, ..history.record().clone() });
        let earlier = records.latest().await?.map(|(_, bytes)| bytes).unwrap_or_default();
        self.copy_modules(copy.json.as_bytes(), &earlier).await?;
        self.check().await?;
        append(&records, number, &copy).await?;
        self.check().await?;
        records.prune(|old| old < number).await
    }

    /// Its files are written once, under names that rise, and the oldest are deleted.
    async fn copy_plain(&self, folder: &str) -> Result<()> {
        let (from, to) = (self.primary.join(folder), self.target.join(folder));
        let (stored, mirrored) = tokio::try_join!(from.list(), to.list())?;
        let [stored, mirrored] =
            [stored, mirrored].map(|listed| listed.into_iter().map(|file| file.location).collect::<BTreeSet<_>>());
        for name in stored.difference(&mirrored) {
            let Some(bytes) = from.join(name.as_ref()).get().await? else { continue };
            self.check().await?;
            to.join(name.as_ref()).create(&bytes).await?;
        }
        let old: Vec<_> = mirrored.into_iter().filter(|name| Some(name) < stored.first()).collect();
        if old.is_empty() {
            return Ok(());
        }
        self.check().await?;
        to.delete(old).await
    }
}
