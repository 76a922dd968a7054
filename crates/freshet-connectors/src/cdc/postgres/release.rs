//! Drops a slot that no job will read again, and its publication. Left alone, it would fill the server's disk with log.

use freshet_data::{Error, Result};

use super::{SQL, Slot, wait_until};
use crate::cdc::Capture;
use crate::cdc::options::Startup;
use crate::database::Connection;

impl Slot {
    pub(super) fn row(&self) -> String {
        format!("FROM pg_replication_slots WHERE slot_name = {}", SQL.text(&self.name))
    }

    pub(super) async fn remove(&self, connection: &mut Connection) -> Result<()> {
        connection.execute(&format!("SELECT pg_drop_replication_slot(slot_name) {}", self.row())).await
    }
}

/// `at` is the place of the job's last checkpoint. A slot that is past it has been made anew by another job.
pub(in crate::cdc) async fn release(capture: &Capture, slot: &Slot, at: u64) -> Result<()> {
    // That slot is the user's, and is what the next job goes on from.
    if capture.choices.startup == Startup::Committed {
        return Ok(());
    }
    let (mut connection, row) = (Connection::open(&capture.server).await?, slot.row());
    end_readers(&mut connection, slot).await?;
    let is_anothers = format!("EXISTS (SELECT {row} AND confirmed_flush_lsn - '0/0' > {at})");
    if !wait_until(&mut connection, &format!("{is_anothers} OR {}", slot.try_to_take()), 200).await? {
        return Err(Error::unavailable("it is still in use"));
    }
    if connection.query(&format!("SELECT {is_anothers}")).await?.flag(0, 0) {
        return Ok(());
    }
    drop_own(capture, &mut connection, slot).await
}

/// A publication that the table names is not the job's own.
pub(super) async fn drop_own(capture: &Capture, connection: &mut Connection, slot: &Slot) -> Result<()> {
    slot.remove(connection).await?;
    if capture.choices.publication.is_some() {
        return Ok(());
    }
    connection.execute(&format!("DROP PUBLICATION IF EXISTS {}", SQL.name(&slot.publication))).await
}

/// Ends the connections that earlier runs of the job have left. If they stay, the server says that the slot is in use.
pub(super) async fn end_readers(connection: &mut Connection, slot: &Slot) -> Result<()> {
    let earlier = format!("FROM pg_stat_activity WHERE application_name = {}", SQL.text(&slot.reader));
    wait_until(connection, &format!("count(pg_terminate_backend(pid)) = 0 {earlier}"), 200).await.map(drop)
}
