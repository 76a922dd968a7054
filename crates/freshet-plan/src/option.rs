//! The values of settings, hints and table options, as Flink writes them.

use std::time::Duration;

use freshet_data::{Error, Result};

/// A whole number and a unit, such as `10s`, `5 min` or `1 day`. Without a unit it is milliseconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let trimmed = text.trim();
    let (number, unit) = trimmed.split_at(trimmed.find(|c: char| !c.is_ascii_digit()).unwrap_or(trimmed.len()));
    let nanos: Option<u128> = match unit.trim().to_lowercase().as_str() {
        "d" | "day" | "days" => Some(86_400_000_000_000),
        "h" | "hour" | "hours" => Some(3_600_000_000_000),
        "m" | "min" | "minute" | "minutes" => Some(60_000_000_000),
        "s" | "sec" | "secs" | "second" | "seconds" => Some(1_000_000_000),
        "" | "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => Some(1_000_000),
        "µs" | "micro" | "micros" | "microsecond" | "microseconds" => Some(1_000),
        "ns" | "nano" | "nanos" | "nanosecond" | "nanoseconds" => Some(1),
        _ => None,
    };
    // What fits 64 bits of nanoseconds, 584 years, can be added to any clock without overflow.
    let total = number.parse::<u64>().ok().zip(nanos).and_then(|(n, nanos)| u64::try_from(u128::from(n) * nanos).ok());
    total.map(Duration::from_nanos).ok_or_else(|| {
        Error::invalid(format!("'{text}' is not a duration"))
            .with_hint("write a whole number and a unit, such as '500 ms', '10 s', '5 min', '2 h' or '1 d'")
    })
}

/// The bytes in a size such as `512m`, `4 GB` or `100`. Units are powers of 1,024.
pub fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim_start() {
        "" | "b" | "bytes" => 0,
        "k" | "kb" | "kib" | "kibibytes" => 10,
        "m" | "mb" | "mib" | "mebibytes" => 20,
        "g" | "gb" | "gib" | "gibibytes" => 30,
        "t" | "tb" | "tib" | "tebibytes" => 40,
        _ => return None,
    };
    number.parse::<u64>().ok()?.checked_mul(1 << shift)
}

/// A size for people to read, such as `100 bytes`, `1.5 KiB` or `48 MiB`.
pub fn size_text(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let number = bytes as f64 / (1u64 << (10 * power)) as f64;
    let unit = ["bytes", "KiB", "MiB", "GiB", "TiB"][power as usize];
    format!("{number:.*} {unit}", usize::from(number < 10.0 && number.fract() != 0.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_rounded_to_what_matters() {
        assert_eq!([0, 100, 1536, 50_000_000].map(size_text), ["0 bytes", "100 bytes", "1.5 KiB", "48 MiB"]);
        assert_eq!([1 << 30, 1 << 50].map(size_text), ["1 GiB", "1024 TiB"]);
    }

    #[test]
    fn durations_take_flinks_units() {
        for (text, millis) in [("250", 250), (" 10 S ", 10_000), ("2min", 120_000), ("1 days", 86_400_000)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["", "s", "-1s", "1.5s", "1 week", "99999999999 d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
