//! Faults of the machine and of what surrounds it. Each gives a clear error, spares other jobs, loses nothing, and is over
//! once its cause is gone.

mod clock;
mod disks;
mod limits;
mod sinks;

use std::path::Path;

use crate::recovery::windows_and_copies;
use crate::support::site::Site;

/// Needs no disk and no descriptor but for its checkpoints.
const BYSTANDER: &str = "
    SET 'execution.checkpointing.interval' = '200 ms';
    CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '20');
    CREATE TABLE nowhere (n INT) WITH ('connector' = 'blackhole');
    INSERT INTO nowhere SELECT n FROM numbers;";

/// Runs a job that writes to `output` through a fault, which `cause` brings about and is called again to keep up.
#[track_caller]
fn endure(site: &Site, folder: &Path, output: &str, cause: impl Fn(), words: &str, mend: impl FnOnce()) {
    site.launch("victim", &windows_and_copies(folder, output, 20));
    site.launch("bystander", BYSTANDER);
    site.client.wait_for_status("victim", |status| {
        assert_ne!(status["state"], "failed", "{status}");
        cause();
        status["error"].as_str().is_some_and(|error| error.contains(words))
    });
    assert_eq!(site.client.wait_for_status("bystander", |_| true)["state"], "running");
    mend();
    assert_eq!(site.wait_for_more("bystander", "last_checkpoint")["restarts"], 0);
    site.finish("victim");
}
