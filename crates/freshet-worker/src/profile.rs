//! Samples the stacks of a job's threads, and of those that all jobs share, with `pprof`.
//!
//! A sample is taken in a signal handler, which must not allocate or wait for a lock, since the thread that it interrupts
//! may hold that lock. `pprof` would do so in two ways. Its first sample builds the unwinder, so that one is taken at a
//! place of our choosing. And it asks libgcc about each frame, which locks if code has been registered at run time, so
//! WebAssembly is not. Frames are named afterwards, on an ordinary thread.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use freshet_log::SAMPLING_FREQUENCY;
use freshet_plan::proto::{SampledStack, Samples};
use nix::sys::signal::{Signal, raise};
use parking_lot::Mutex;
use pprof::{ProfilerGuard, ProfilerGuardBuilder, UnresolvedReport};

/// The timer's interval comes to 0 µs, which leaves it off.
const WITHOUT_TIMER: i32 = i32::MAX;
const MOST_STACKS: usize = 5000;
const LONGEST_NAME: usize = 200;
const SHARED: &str = "[shared by all jobs]";
/// WebAssembly, or a library without symbols.
const UNNAMED: &str = "[unnamed]";
const RARE: &str = "[rarer stacks]";

/// The timer and the signal belong to the whole process.
static TURN: Mutex<()> = Mutex::new(());

/// Blocks for `duration`. `scratch` is a folder that lasts as long as the process.
pub fn profile(job: &str, duration: Duration, scratch: &Path) -> Samples {
    let sampled = match TURN.try_lock() {
        Some(_turn) => sample(duration, scratch).map_err(|error| format!("it cannot take samples: {error}")),
        None => Err("it is already taking a profile".into()),
    };
    match sampled {
        Ok(report) => Samples { stacks: stacks(job, &report), problem: String::new() },
        Err(problem) => Samples { stacks: Vec::new(), problem },
    }
}

fn sample(duration: Duration, scratch: &Path) -> Result<UnresolvedReport, Box<dyn Error>> {
    // `pprof` needs a temporary file, and a container's own folder for those may be read-only.
    drop(tempfile::env::override_temp_dir(scratch));
    let rehearsal = ProfilerGuard::new(WITHOUT_TIMER)?;
    raise(Signal::SIGPROF)?;
    drop(rehearsal);
    // A thread that is unwinding from a panic is inside libgcc.
    let guard = ProfilerGuardBuilder::default().frequency(SAMPLING_FREQUENCY as i32).blocklist(&["libgcc"]).build()?;
    std::thread::sleep(duration);
    Ok(guard.report().build_unresolved()?)
}

fn stacks(job: &str, report: &UnresolvedReport) -> Vec<SampledStack> {
    let (mut names, mut stacks) = (HashMap::new(), HashMap::<Vec<Arc<str>>, u64>::new());
    for (sample, &count) in &report.data {
        let thread = String::from_utf8_lossy(&sample.thread_name[..sample.thread_name_length]);
        let mut stack = match freshet_log::owner_of_thread(&thread) {
            Some((owner, kind)) if owner.as_deref() == Some(job) => vec![root(kind)],
            Some(_) => continue,
            None => vec![SHARED.into(), thread.as_ref().into()],
        };
        let mut frames = Vec::new();
        for frame in sample.frames.iter().rev() {
            frames.extend_from_slice(names.entry(frame.ip).or_insert_with(|| functions_at(frame.ip)));
        }
        frames.dedup_by(|inner, outer| &**inner == UNNAMED && inner == outer);
        // Every thread starts alike.
        let own = frames
            .iter()
            .position(|name| name.trim_start_matches('<').starts_with("freshet") && !name.contains("freshet_log"));
        stack.extend(frames.drain(own.unwrap_or(0)..));
        *stacks.entry(stack).or_default() += count.unsigned_abs() as u64;
    }
    let mut stacks = Vec::from_iter(stacks);
    stacks.sort_unstable_by_key(|(_, samples)| Reverse(*samples));
    let rare: u64 = stacks.iter().skip(MOST_STACKS).map(|(_, samples)| samples).sum();
    stacks.truncate(MOST_STACKS);
    stacks.extend((rare > 0).then(|| (vec![RARE.into()], rare)));
    let stack = |(frames, samples): (Vec<Arc<str>>, _)| SampledStack {
        frames: frames.iter().map(ToString::to_string).collect(),
        samples,
    };
    stacks.into_iter().map(stack).collect()
}

/// The threads `task-CHAIN-INDEX` of a chain are merged, under the number that `EXPLAIN` gives it.
fn root(kind: &str) -> Arc<str> {
    let chain = kind.strip_prefix("task-").and_then(|task| task.split('-').next()?.parse::<usize>().ok());
    chain.map_or(kind.into(), |chain| format!("chain {}", chain + 1).into())
}

/// The function at this address, and then any that were inlined there.
fn functions_at(address: usize) -> Vec<Arc<str>> {
    let mut names = Vec::new();
    backtrace::resolve(std::ptr::without_provenance_mut(address), |symbol| {
        let name = symbol.name().map(|_| pprof::Symbol::from(symbol).name());
        names.extend(name.map(|name| Arc::from(&name[..name.floor_char_boundary(LONGEST_NAME)])));
    });
    names.reverse();
    if names.is_empty() { vec![UNNAMED.into()] } else { names }
}
