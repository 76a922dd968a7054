//! Chooses the slot of a job that starts afresh, so that it replaces none that another job still needs.

use freshet_data::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::{Slot, confirmed, wait_until};
use crate::cdc::Capture;
use crate::cdc::options::Startup;
use crate::database::Connection;

/// Of one table. Their slots' names come from a fixed set, so that one left by a crash is found and replaced.
const QUERIES_AT_ONCE: usize = 16;

/// Its name is locked for as long as the connection lasts. `job` is as [`crate::Holder::hold`] takes it.
pub(super) async fn claim(capture: &Capture, connection: &mut Connection, job: Option<&str>) -> Result<Slot> {
    if job.is_some() || capture.choices.startup == Startup::Committed {
        let slot = slot_of(capture, job.unwrap_or_default());
        if wait_until(connection, &slot.try_to_take(), 100).await? {
            return Ok(slot);
        }
        return Err(Error::failed(format!("another job is reading the replication slot \"{}\"", slot.name))
            .with_hint("give this one a \"slot.name\" of its own"));
    }
    for number in 0..QUERIES_AT_ONCE {
        let slot = slot_of(capture, &format!("query {number}"));
        // Nothing reads a slot for a moment after it was made, so only one that stays idle has been left behind.
        let pauses = if confirmed(connection, &slot).await?.is_some() { 60 } else { 0 };
        let is_busy =
            format!("EXISTS (SELECT {} AND active) OR NOT pg_try_advisory_xact_lock({})", slot.row(), slot.lock());
        if !wait_until(connection, &is_busy, pauses).await? && wait_until(connection, &slot.try_to_take(), 1).await? {
            return Ok(slot);
        }
    }
    Err(Error::failed(format!("the limit of {QUERIES_AT_ONCE} queries are reading this table already"))
        .with_hint("end one of them, or give this one another \"slot.name\""))
}

fn slot_of(capture: &Capture, owner: &str) -> Slot {
    let choices = &capture.choices;
    // Tables that were given the same name for their slots still get one each.
    let declared =
        [&capture.table.name, &capture.server.address.database, &choices.schemas.text, &choices.tables.text, owner];
    let name = match choices.startup {
        Startup::Committed => choices.slot.clone(),
        _ => format!("{:.54}_{:08x}", choices.slot, xxh3_64(declared.join("\0").as_bytes()) as u32),
    };
    let publication = choices.publication.clone().unwrap_or_else(|| name.clone());
    Slot { name, publication, reader: format!("freshet-{:016x}", fastrand::u64(..)), footprints: Vec::new() }
}

impl Slot {
    /// A condition that locks its name, and holds, if no other job uses it.
    pub(super) fn try_to_take(&self) -> String {
        format!("NOT EXISTS (SELECT {} AND active) AND pg_try_advisory_lock({})", self.row(), self.lock())
    }
}
