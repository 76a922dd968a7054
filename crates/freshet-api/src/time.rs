//! A coordinator keeps times as milliseconds since 1970, and the API gives them as timestamps.

use jiff::Timestamp;

/// By the system's clock. Jobs have a steadier one of their own.
pub fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

pub fn timestamp(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or_default()
}
