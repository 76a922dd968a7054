//! The jobs that this process works for, and their threads.
//!
//! A sampled stack comes only with its thread's name, which holds 15 bytes. So each job has a small number for as long
//! as anything works for it, and the names of its threads start with that.

use std::io;
use std::sync::{Arc, Weak};
use std::thread::{Builder, JoinHandle, Scope, ScopedJoinHandle};

use parking_lot::Mutex;
use tracing::Span;
use tracing_subscriber::Registry;
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use crate::Limit;

/// By number.
static JOBS: Mutex<Vec<Weak<Job>>> = Mutex::new(Vec::new());

pub(crate) struct Job {
    pub name: String,
    number: usize,
    pub limit: Mutex<Limit>,
}

impl Job {
    pub fn named(name: String) -> Arc<Self> {
        let mut jobs = JOBS.lock();
        if let Some(job) = jobs.iter().filter_map(Weak::upgrade).find(|job| job.name == name) {
            return job;
        }
        let number = jobs.iter().position(|job| job.strong_count() == 0).unwrap_or_else(|| {
            jobs.push(Weak::new());
            jobs.len() - 1
        });
        let job = Arc::new(Self { name, number, limit: Mutex::default() });
        jobs[number] = Arc::downgrade(&job);
        job
    }

    pub fn around(span: &SpanRef<'_, Registry>) -> Option<Arc<Self>> {
        span.scope().find_map(|span| span.extensions().get::<Arc<Self>>().cloned())
    }

    fn current() -> Option<Arc<Self>> {
        Span::current().with_subscriber(|(id, to)| Self::around(&to.downcast_ref::<Registry>()?.span(id)?))?
    }
}

/// It has the gravest level, so that it is there at whatever level the process logs.
pub fn span(job: &str) -> Span {
    tracing::error_span!(parent: None, "job", job)
}

/// Makes `work` run for the current job, on whichever thread.
pub fn carry<T, F: FnOnce() -> T>(work: F) -> impl FnOnce() -> T {
    let span = Span::current();
    move || span.in_scope(work)
}

/// A thread that will work for the current job alone.
pub fn thread(kind: &str) -> Thread {
    Thread(Builder::new().name(Job::current().map_or_else(|| kind.into(), |job| format!("{}/{kind}", job.number))))
}

/// The job of the thread with this name, and the thread's kind, if it was started with [`thread`].
pub fn owner_of_thread(name: &str) -> Option<(Option<String>, &str)> {
    let (number, kind) = name.split_once('/')?;
    let job = JOBS.lock().get(number.parse::<usize>().ok()?)?.upgrade();
    Some((job.map(|job| job.name.clone()), kind))
}

pub struct Thread(Builder);

impl Thread {
    #[must_use]
    pub fn stack_size(self, bytes: usize) -> Self {
        Self(self.0.stack_size(bytes))
    }

    pub fn spawn<T: Send + 'static>(self, work: impl FnOnce() -> T + Send + 'static) -> io::Result<JoinHandle<T>> {
        self.0.spawn(carry(work))
    }

    pub fn spawn_scoped<'scope, T: Send + 'scope>(
        self,
        scope: &'scope Scope<'scope, '_>,
        work: impl FnOnce() -> T + Send + 'scope,
    ) -> io::Result<ScopedJoinHandle<'scope, T>> {
        self.0.spawn_scoped(scope, carry(work))
    }
}
