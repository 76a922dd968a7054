//! Where connectors run their asynchronous clients.

use std::sync::LazyLock;

use tokio::runtime::Builder;
use tokio::task::JoinHandle;
use tracing::Instrument;

/// Its threads start with the first connector that needs them. It is apart from the worker's own, so that a busy client
/// never delays a heartbeat, and `block_on` works from any task's thread.
pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().thread_name("connector").enable_all().build();
    Runtime(runtime.expect("the system can start threads"))
});

pub(crate) struct Runtime(tokio::runtime::Runtime);

impl Runtime {
    /// What `work` logs belongs to the job that starts it.
    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.0.spawn(work.in_current_span())
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.block_on(work)
    }
}

/// For a process that lives long. Later it may be out of descriptors, and a start that fails is never tried again.
pub fn start_runtime() {
    LazyLock::force(&RUNTIME);
}
