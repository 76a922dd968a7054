//! Runs a script's jobs in this process: the coordinator's job driver and one worker, joined by channels.

use std::io::{self, IsTerminal};
use std::num::NonZero;
use std::sync::Arc;

use freshet_connectors::{PathPolicy, Registry};
pub use freshet_coordinator::Outcome;
use freshet_coordinator::{LocalJob, View, probe, run_locally};
use freshet_data::{Error, Result};
use freshet_net::Storage;
use freshet_plan::{JobGraph, MAX_PARALLELISM};
pub use freshet_worker::Results;
use freshet_worker::{WorkDir, Worker, WorkerConfig};
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::watch;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::diagnostic;
use crate::progress::Progress;

pub struct RunnerOptions {
    /// A folder or a URL. Without it, state lives in a temporary folder that is removed with the [`Runner`].
    pub storage: Option<String>,
    /// In bytes.
    pub memory: u64,
    /// Stops each job with a checkpoint once each of its readers has read this many rows, or has ended.
    pub stop_after_rows: Option<u64>,
    pub allow_state_loss: bool,
}

pub struct Runner {
    options: RunnerOptions,
    storage: Storage,
    dir: WorkDir,
    /// How many jobs it has been given.
    jobs: usize,
    warnings: Vec<Error>,
}

impl Runner {
    /// Needs a Tokio runtime with several threads, and with I/O and time enabled.
    pub async fn open(options: RunnerOptions) -> Result<Self> {
        let storage = options.storage.as_deref().map(Storage::open).transpose()?;
        if let Some(storage) = &storage {
            probe(storage).await?;
        }
        // The system's temporary folder may be held in memory, so state spills beside the storage where it can.
        let dir = WorkDir::create(&storage.as_ref().and_then(Storage::local_path).unwrap_or_else(std::env::temp_dir))?;
        let storage = storage.map_or_else(|| Storage::local(&dir.path().join("storage"), false), Ok)?;
        Ok(Self { options, storage, dir, jobs: 0, warnings: Vec::new() })
    }

    /// Runs the script's next job, or continues it: the storage knows a job by how many came before it. Once `stop`
    /// resolves, the job takes a checkpoint and stops.
    pub async fn run(&mut self, graph: JobGraph, results: Results, stop: impl Future<Output = ()>) -> Result<Outcome> {
        for module in &graph.settings.environment.sandbox.modules {
            self.storage.put_module(&module.id, &module.code).await?;
        }
        let worker = Worker::new(WorkerConfig {
            registry: Registry::new(PathPolicy::unrestricted()),
            memory: usize::try_from(self.options.memory).unwrap_or(usize::MAX),
            dir: self.dir.path().into(),
            results: Some(results),
        });
        let ((commands, received), (reports, events)) = (unbounded_channel(), unbounded_channel());
        let (view, mut seen) = watch::channel(View::default());
        // Results on the same terminal would be mixed up with it.
        let progress = (!(graph.has_result() && io::stdout().is_terminal())).then(Progress::start);
        let job = LocalJob {
            storage: self.storage.clone(),
            index: self.jobs,
            parallelism: graph.settings.parallelism.unwrap_or_else(cores),
            graph,
            stop_after_rows: self.options.stop_after_rows,
            allow_state_loss: self.options.allow_state_loss,
            disposable: self.options.storage.is_none(),
            view,
            commands,
            events,
        };
        self.jobs += 1;
        let working = Arc::new(worker).obey(self.storage.clone(), UnboundedReceiverStream::new(received), reports);
        let last = seen.clone();
        let showing = async {
            while let (Some(progress), Ok(())) = (&progress, seen.changed().await) {
                seen.borrow_and_update().status.iter().for_each(|status| progress.show(status));
            }
        };
        let outcome = tokio::join!(run_locally(job, stop), working, showing).0;
        self.warnings = last
            .borrow()
            .status
            .iter()
            .flat_map(|status| [status.left_out(), status.left_behind()])
            .flatten()
            .collect();
        outcome
    }

    /// Warns of what the last job left out or behind. Call it once that job's result has been printed.
    pub fn report(&mut self) {
        self.warnings.drain(..).for_each(|warning| diagnostic::warn(&warning, None));
    }
}

pub fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_PARALLELISM as usize) as u32
}
