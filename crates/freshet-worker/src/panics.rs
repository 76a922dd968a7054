//! Turns a panic into the failure of the one job that it is in. Left alone, it would hang that job or end all of them.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use freshet_data::{Error, Result};
use futures::FutureExt;

pub fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(as_error)?
}

pub async fn contain_async(work: impl Future<Output = ()>) -> Result<()> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(as_error)
}

fn as_error(panic: Box<dyn Any + Send>) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Error::internal(format!("a task panicked: {}", text.unwrap_or("no reason was given")))
}
