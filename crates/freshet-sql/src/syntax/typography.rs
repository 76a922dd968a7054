//! Characters that word processors, chats and keyboards put into SQL in place of those that were meant.

use freshet_data::Error;

/// Why a character that stands outside quotes and comments is no SQL, if it is one that never is.
pub fn refusal(c: char) -> Option<Error> {
    let (what, remedy) = match c {
        '‘' | '’' | '‚' | '“' | '”' | '„' | '«' | '»' | '´' => {
            ("a typographic quote", "write text in 'straight quotes', and names in `back quotes`")
        }
        '‐'..='―' | '−' => ("a typographic dash", "type - for a minus, and -- before a comment"),
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' => ("an invisible character", "delete it"),
        '！'..='～' => ("a full-width character", "type it in ASCII"),
        _ if c.is_control() => ("a control character", "delete it; the script must be plain text in UTF-8"),
        _ => return None,
    };
    Some(Error::invalid(format!("unexpected {c:?} (U+{:04X}), {what}", c as u32)).with_hint(remedy))
}
