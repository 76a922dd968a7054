//! The text of a small file that a user wrote, such as a script or a secret.

use freshet_data::{Error, Result};

/// Without its byte-order mark. An error never shows the text.
pub fn text_of(bytes: &[u8]) -> Result<&str> {
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count() + 1;
        let problem = if is_utf16(bytes) { "it is in UTF-16".to_owned() } else { format!("line {line} is not UTF-8") };
        Error::invalid(problem).with_hint("save the file as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}'))
}

/// Whether it starts with the byte-order mark of that.
pub(crate) fn is_utf16(bytes: &[u8]) -> bool {
    matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
}
