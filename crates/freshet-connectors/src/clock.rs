//! The time of day as jobs see it: for processing time, timers, TTL, rolling files and expiring partitions.
//!
//! It starts at the system's clock and follows it, but never runs more than a tenth faster or slower than real time. A
//! system clock that is set forward by mistake would otherwise expire all state, and one that is set back stall every timer.

use std::sync::LazyLock;
use std::time::SystemTime;

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

/// Counts the time for which the machine was suspended, and is never set.
#[cfg(target_os = "linux")]
const UPTIME: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const UPTIME: ClockId = ClockId::Monotonic;

const SECOND: i64 = 1_000_000_000;
const WORTH_A_WARNING: u64 = 60 * SECOND as u64;

/// In nanoseconds.
struct Clock {
    time: i64,
    uptime: i64,
    is_apart: bool,
}

impl Clock {
    fn follow(&mut self, system: i64, uptime: i64) {
        let passed = uptime - std::mem::replace(&mut self.uptime, uptime);
        self.time = system.clamp(self.time + passed - passed / 10, self.time + passed + passed / 10);
    }
}

fn system_time() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_nanos() as i64)
}

fn uptime() -> i64 {
    let uptime = clock_gettime(UPTIME);
    uptime.tv_sec * SECOND + uptime.tv_nsec
}

/// In milliseconds since 1970. It never goes back.
pub fn wall_clock() -> i64 {
    static CLOCK: LazyLock<Mutex<Clock>> =
        LazyLock::new(|| Mutex::new(Clock { time: system_time(), uptime: uptime(), is_apart: false }));
    let (mut clock, system) = (CLOCK.lock(), system_time());
    clock.follow(system, uptime());
    let (time, is_apart) = (clock.time, clock.time.abs_diff(system) > WORTH_A_WARNING);
    let was_apart = std::mem::replace(&mut clock.is_apart, is_apart);
    drop(clock);
    if is_apart && !was_apart {
        tracing::warn!(
            "the system's clock has jumped by {} s, which jobs make up gradually; if it is right, restart this process",
            (system - time) / SECOND
        );
    }
    time / 1_000_000
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_to_the_system_clock_and_makes_a_jump_up_gradually() {
        for jump in [0, 5, -5] {
            let mut clock = Clock { time: 1000 * SECOND, uptime: 0, is_apart: false };
            for second in 1..100 {
                clock.follow((1000 + second + jump) * SECOND, second * SECOND);
                let made_up = (jump * SECOND).clamp(-second * SECOND / 10, second * SECOND / 10);
                assert_eq!(clock.time, (1000 + second) * SECOND + made_up);
            }
        }
    }
}
