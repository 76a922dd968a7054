//! Reads what a command is given: sizes and durations among its arguments, and the files that they name.

use std::io::{self, Read};
use std::time::Duration;

use freshet_data::{Error, Result};

pub fn size(text: &str) -> Result<u64, &'static str> {
    freshet_plan::parse_size(text).ok_or("write a size like 512m or 4g")
}

/// It needs its unit: Flink's milliseconds would be a surprise here.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = freshet_plan::parse_duration(text).ok().filter(|_| text.ends_with(char::is_alphabetic));
    duration.ok_or("write a duration with its unit, like 30s, 12h or 90d")
}

/// All of a file that has at most `most` bytes. `hint` says what to do about a larger one, which is not read to its end.
pub fn whole(file: io::Result<impl Read>, most: usize, hint: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = file.and_then(|file| file.take(most as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| Error::invalid(error.to_string()))? > most {
        return Err(Error::invalid(format!("it is larger than the limit of {} MiB", most >> 20)).with_hint(hint));
    }
    Ok(bytes)
}
