//! What this process takes of its machine.

use std::fs;

use freshet_plan::proto::ProcessMeasures;
use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

/// `None` on a system without Linux's `/proc`.
pub fn measure_process() -> Option<ProcessMeasures> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let number = |name: &str| -> Option<u64> {
        status.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
    };
    Some(ProcessMeasures {
        resident_bytes: number("VmRSS:")? * 1024,
        threads: number("Threads:")?,
        cpu_us: cpu_micros(ClockId::ProcessCPUTime),
        descriptors: fs::read_dir("/proc/self/fd").ok()?.count() as u64,
        most_descriptors: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
    })
}

pub fn cpu_micros(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
}
