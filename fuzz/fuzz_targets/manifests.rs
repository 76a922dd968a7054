//! Any bytes as a job's record, sealed with a sound checksum, or as the JSON of the graph in its manifest.
//!
//! What opens can be described, and fitted to its own graph both as it is and as though that had been edited.
#![no_main]

use freshet_coordinator::{seal, unseal};
use freshet_net::Storage;
use freshet_plan::JobGraph;
use freshet_plan::proto::{Checkpoint, JobRecord};
use prost::Message;

fn checkpoint(bytes: &[u8]) -> Option<Checkpoint> {
    if bytes.starts_with(b"{") {
        return freshet_upgrade::initial(&JobGraph::from_json(str::from_utf8(bytes).ok()?).ok()?, 1).ok();
    }
    let file = Storage::open("/unread").unwrap();
    drop(unseal::<JobRecord>(bytes, &file));
    unseal::<JobRecord>(&seal(&JobRecord::decode(bytes).ok()?), &file).unwrap().checkpoint
}

libfuzzer_sys::fuzz_target!(
// A graph that contradicts itself is caught and reported. Any panic that escapes still aborts.
init: drop(std::panic::take_hook()), |bytes: &[u8]| {
    let Some(checkpoint) = checkpoint(bytes) else { return };
    let Ok(graph) = freshet_upgrade::stored_graph(&checkpoint) else { return };
    drop(freshet_upgrade::operators(&checkpoint));
    drop(freshet_upgrade::fit(&checkpoint, &graph));
    drop(freshet_upgrade::fit(&Checkpoint { plan: !checkpoint.plan, ..checkpoint }, &graph));
});
