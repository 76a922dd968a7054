use std::sync::Arc;

use freshet_plan::proto::{Checkpoint, JobDefinition, JobRecord, StateFile, StateSnapshot};
use object_store::memory::InMemory;
use object_store::throttle::{ThrottleConfig, ThrottledStore};
use xxhash_rust::xxh3::xxh3_64;

use super::*;
use crate::Document;
use crate::cleanup::{Upload, clean, files};
use crate::history::History;
use crate::job::definition_file;
use crate::records::write;

const JOB: &str = "jobs/a";

/// One bucket, whose every request takes a moment, so that whatever runs beside it comes between any two of them.
fn bucket(random: &mut fastrand::Rng) -> Storage {
    let mut pause = || Duration::from_millis(random.u64(..3));
    let config = ThrottleConfig {
        wait_put_per_call: pause(),
        wait_list_per_call: pause(),
        wait_get_per_call: pause(),
        wait_delete_per_call: pause(),
        ..ThrottleConfig::default()
    };
    Storage::of(Arc::new(ThrottledStore::new(InMemory::new(), config)))
}

/// As a leader makes it, after its first look.
async fn mirror(primary: &Storage, target: &Storage) -> Mirror {
    let mirror = Mirror::new(primary.clone(), target.clone());
    mirror.claim().await.unwrap();
    mirror.health.send_replace(Some(Ok(())));
    mirror
}

/// A run of a job whose checkpoints each add a file, and keep the latest two before it.
struct Run {
    place: Storage,
    history: History,
    completed: Upload,
}

impl Run {
    async fn claim(storage: &Storage, term: u64) -> Self {
        let place = storage.join(JOB);
        let mut history = History::open(&place, Some(term)).await.unwrap();
        write(&definition_file(&place, 7), &JobDefinition::default()).await.unwrap();
        history.update(|record: &mut JobRecord, _| record.definition = 7).await.unwrap();
        Self { completed: (history.number(), history.record().last_checkpoint), place, history }
    }

    async fn checkpoint(&mut self) {
        self.completed.1 += 1;
        let (run, id) = self.completed;
        let path = format!("state/{run}-{id}-file");
        self.place.join(&path).put(path.clone().into()).await.unwrap();
        let mut named: Vec<_> = files(self.history.record()).cloned().collect();
        named.push(StateFile {
            size: path.len() as u64,
            checksum: xxh3_64(path.as_bytes()),
            path,
            name: "file".into(),
        });
        named.drain(..named.len().saturating_sub(3));
        let snapshots = vec![StateSnapshot { files: named, ..StateSnapshot::default() }];
        let checkpoint = Some(Checkpoint { id, snapshots, ..Checkpoint::default() });
        self.history
            .update(|record, _| (record.checkpoint, record.last_checkpoint) = (checkpoint.clone(), id))
            .await
            .unwrap();
        let record = self.history.record().clone();
        clean(self.place.clone(), self.history.number(), record, Some(self.completed), None).await.unwrap();
    }

    async fn copy_to(&self, mirror: &Mirror) -> Result<()> {
        mirror.copy_job(JOB, self.history.number(), self.history.record(), Some(self.completed)).await
    }

    async fn assert_restorable(&self, seed: u64) {
        for file in files(self.history.record()) {
            assert_eq!(self.place.join(&file.path).get().await.unwrap(), Some(file.path.clone().into()), "seed {seed}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_site_that_takes_over_at_any_moment_finds_a_whole_checkpoint_and_keeps_its_own() {
    let take_over = async |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let folder = tempfile::tempdir().unwrap();
        let (primary, target) = (Storage::local(folder.path(), false).unwrap(), bucket(&mut random));
        let (mirror, mut old) = (mirror(&primary, &target).await, Run::claim(&primary, 900).await);
        old.checkpoint().await;
        old.copy_to(&mirror).await.unwrap();
        let old_site = async {
            loop {
                for _ in 0..1 + seed % 4 {
                    old.checkpoint().await;
                }
                if let Err(error) = old.copy_to(&mirror).await {
                    return error;
                }
            }
        };
        let new_site = async {
            sleep(Duration::from_millis(random.u64(..80))).await;
            Records::new(target.join(LEASE)).create(1, &"lease".into()).await.unwrap();
            let mut new = Run::claim(&target, 1).await;
            new.assert_restorable(seed).await;
            for _ in 0..seed % 3 {
                new.checkpoint().await;
            }
            new
        };
        let (refusal, new) = tokio::join!(old_site, new_site);
        assert!(refusal.message().contains("a coordinator has run on"), "seed {seed}: {refusal}");
        new.assert_restorable(seed).await;
        let latest = <History>::open(&new.place, None).await.unwrap();
        assert_eq!(latest.record(), new.history.record(), "seed {seed}");
        assert!(latest.number() > old.history.number() + 1_000_000, "seed {seed}");
    };
    futures::future::join_all((0..60).map(take_over)).await;
}

#[tokio::test]
async fn the_mirror_has_only_what_its_records_name_and_a_wiped_storage_cannot_wipe_it() {
    let folder = tempfile::tempdir().unwrap();
    let [primary, target] = ["primary", "mirror"].map(|name| Storage::local(&folder.path().join(name), false).unwrap());
    let (mirror, mut run) = (mirror(&primary, &target).await, Run::claim(&primary, 1).await);
    let (named, unnamed) = ("a".repeat(64), "b".repeat(64));
    for id in [&named, &unnamed] {
        primary.put_module(id, b"code").await.unwrap();
    }
    let catalog = Document::<Vec<String>>::claim(&primary, "catalog", 1).await.unwrap();
    for round in 0..5 {
        run.checkpoint().await;
        run.copy_to(&mirror).await.unwrap();
        primary.join(&format!("audit/{round}")).put("entries".into()).await.unwrap();
        primary.join("audit").delete_where(|name| name < round.to_string().as_str()).await.unwrap();
        catalog.update(|ids| Ok(ids.push_mut(named.clone()).len())).await.unwrap();
        mirror.copy_documents(&mut Default::default()).await.unwrap();
    }
    let mut held: Vec<_> = target.list().await.unwrap().iter().map(|object| object.location.to_string()).collect();
    held.sort();
    let expected = [
        "audit/4",
        "documents/catalog/history/00000000000000000006",
        "jobs/a/definitions/0000000000000007",
        "jobs/a/history/00000000000000000006",
        "jobs/a/state/1-3-file",
        "jobs/a/state/1-4-file",
        "jobs/a/state/1-5-file",
        "mirror-of",
        &format!("modules/{named}.wasm"),
    ];
    assert_eq!(held, expected);

    let wiped = Storage::local(&folder.path().join("wiped"), false).unwrap();
    assert!(Mirror::new(wiped, target.clone()).claim().await.unwrap_err().message().contains("of another storage"));
    assert_eq!(Document::<Vec<String>>::claim(&target, "catalog", 1).await.unwrap().get().len(), 5);
}
