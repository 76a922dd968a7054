//! Numbers as people read them.

use jiff::Timestamp;

/// Rounded, with commas between the thousands.
pub fn count(number: f64) -> String {
    if number > 0.0 && number < 10.0 && number.fract() != 0.0 {
        return format!("{number:.1}");
    }
    let digits = format!("{:.0}", number.abs());
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    format!("{}{}", if number <= -0.5 { "-" } else { "" }, groups.collect::<Vec<_>>().join(","))
}

/// Such as `1 row` or `2,000 rows`.
pub fn some(number: u64, thing: &str) -> String {
    format!("{} {thing}{}", count(number as f64), if number == 1 { "" } else { "s" })
}

pub fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share > 0.0 && share < 0.01), share * 100.0)
}

pub fn span(millis: i64) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1000, "s")];
    let (length, unit) =
        units.into_iter().find(|(length, _)| millis >= 2 * length || millis == *length).unwrap_or((1, "ms"));
    format!("{} {unit}", count((millis as f64 / length as f64).round()))
}

/// An event time.
pub fn time(millis: i64) -> String {
    Timestamp::from_millisecond(millis)
        .map_or_else(|_| format!("{millis} ms"), |time| time.strftime("%F %T").to_string())
}

/// A SQL interval of at least this length.
pub fn interval(millis: i64) -> String {
    let units = [(1000, "SECOND"), (60_000, "MINUTE"), (3_600_000, "HOUR"), (86_400_000, "DAY")];
    let in_units = units.map(|(length, unit)| (millis.unsigned_abs().div_ceil(length), unit));
    // A field has two digits, unless it says otherwise.
    match in_units.into_iter().find(|(number, _)| *number < 100) {
        Some((number, unit)) => format!("INTERVAL '{number}' {unit}"),
        None => format!("INTERVAL '{}' DAY(6)", in_units[3].0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_rounded_to_what_matters() {
        assert_eq!([0.0, 0.25, 7.0, 1234567.4, -1200.0].map(count), ["0", "0.2", "7", "1,234,567", "-1,200"]);
        assert_eq!([0.004, 0.617].map(percent), ["0.4%", "62%"]);
        assert_eq!([900, 6400, 119_000, 600_000].map(span), ["900 ms", "6 s", "119 s", "10 min"]);
        assert_eq!([1001, 100_000].map(interval), ["INTERVAL '2' SECOND", "INTERVAL '2' MINUTE"]);
    }
}
