//! Supplies lookup joins with the rows of their tables.
//!
//! A worker opens each table once in a run. Its tasks share the connections, or the rows of a table that is held whole;
//! each has a partial cache of its own.

mod asked;
mod cache;
mod held;
mod loader;
mod store;

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use freshet_connectors::{Access, Fetcher, PartialCache};
use freshet_data::{Layout, Result};
use freshet_operators::Lookups;
use freshet_plan::{Dimension, LookupJoin};
use parking_lot::Mutex;

use self::asked::Asked;
use self::cache::Cache;
use self::loader::Loader;
use crate::bell::{Bell, Reason};
use crate::meter::Probe;
use crate::run::{Run, TaskHandle};

/// The shares of a worker's memory for one join's partial caches, and for one table that is held whole. While a table is
/// reloaded there are two of it.
const CACHE_SHARE: usize = 8;
const TABLE_SHARE: usize = 4;

/// The tables that a run's tasks on this worker have opened.
#[derive(Default)]
pub struct Dimensions(Mutex<Vec<(Dimension, Opened)>>);

#[derive(Clone)]
enum Opened {
    Asked(Arc<Fetcher>, Option<PartialCache>),
    Loaded(Arc<Loader>),
}

/// Waits until the table has been checked, or loaded.
pub fn open(run: &Run, handle: &TaskHandle, join: &LookupJoin, probe: Probe) -> Result<Box<dyn Lookups>> {
    let dimension = &join.dimension;
    let waiter = Waiter::new(handle.bell.clone(), format!("table \"{}\"", dimension.table.name));
    let layouts: Vec<Layout> = dimension.columns.iter().map(|(_, field)| field.ty.layout()).collect();
    match share(run, dimension, &layouts).map_err(|error| error.context(&waiter.name))? {
        Opened::Asked(fetcher, bounds) => {
            waiter.wait(fetcher.check())?;
            let tasks = run.tasks.iter().filter(|other| other.task.chain == handle.task.chain).count();
            // A cached miss would answer every retry.
            let keeps_misses = bounds.is_some_and(|bounds| bounds.keeps_misses) && join.retry.is_none();
            let memory = run.worker.memory / CACHE_SHARE / tasks;
            let cache =
                bounds.map(|bounds| Cache::new(layouts.clone(), PartialCache { keeps_misses, ..bounds }, memory));
            Ok(Box::new(Asked::new(fetcher, cache, layouts, waiter, probe)))
        }
        Opened::Loaded(loader) => Ok(Box::new(loader.lookups(waiter, probe)?)),
    }
}

fn share(run: &Run, dimension: &Dimension, layouts: &[Layout]) -> Result<Opened> {
    let mut all = run.dimensions.0.lock();
    if let Some((_, opened)) = all.iter().find(|(other, _)| other == dimension) {
        return Ok(opened.clone());
    }
    let opened = match run.worker.registry.open_dimension(dimension, &run.graph.settings.environment)? {
        Access::Asked { fetcher, cache } => Opened::Asked(fetcher, cache),
        Access::Loaded(load) => {
            Opened::Loaded(Arc::new(Loader::start(load, layouts.to_vec(), run.worker.memory / TABLE_SHARE)?))
        }
    };
    all.push((dimension.clone(), opened.clone()));
    Ok(opened)
}

/// Waits for futures on a thread's bell, so that cancelling ends the wait.
struct Waiter {
    bell: Arc<Bell>,
    waker: Waker,
    /// What errors call the table.
    name: String,
}

struct Ring(Arc<Bell>);

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        self.0.ring(Reason::Room);
    }
}

impl Waiter {
    fn new(bell: Arc<Bell>, name: String) -> Self {
        Self { waker: Arc::new(Ring(bell.clone())).into(), bell, name }
    }

    fn poll<T>(&self, future: &mut (impl Future<Output = Result<T>> + Unpin)) -> Result<Option<T>> {
        match std::pin::pin!(future).poll(&mut Context::from_waker(&self.waker)) {
            Poll::Ready(outcome) => outcome.map(Some).map_err(|error| error.context(&self.name)),
            Poll::Pending => Ok(None),
        }
    }

    fn wait<T>(&self, future: impl Future<Output = Result<T>>) -> Result<T> {
        let mut future = std::pin::pin!(future);
        loop {
            if let Some(outcome) = self.poll(&mut future)? {
                return Ok(outcome);
            }
            self.bell.wait(Reason::Room, None)?;
        }
    }
}

#[cfg(test)]
mod tests;
