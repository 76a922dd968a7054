//! Starts a job's clean-ups, one at a time, beside its driver.

use super::Job;
use crate::cleanup::clean;

impl Job {
    pub(super) fn start_cleanup(&mut self) {
        let (number, pinned) = (self.history.number(), self.mirroring.as_ref().and_then(|own| own.pinned.clone()));
        let is_due = self.cleaned.0 != number || self.cleaned.1 && pinned.is_none();
        // A savepoint that is being copied may need files that no retained checkpoint names any more.
        if is_due && self.cleanup.is_empty() && self.exports.is_empty() {
            self.cleaned = (number, pinned.is_some());
            let cleaning = clean(self.place(), number, self.record().clone(), self.completed, pinned);
            // Whatever is left now is found by the next one.
            self.cleanup
                .spawn(async { cleaning.await.unwrap_or_else(|error| tracing::debug!("cannot clean up: {error}")) });
        }
    }

    /// Waits until no clean-up is left to do.
    pub async fn settle(&mut self) {
        while self.cleanup.join_next().await.is_some() {
            self.start_cleanup();
        }
    }
}
