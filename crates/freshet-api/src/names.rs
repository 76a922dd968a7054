//! What the API takes as the name of a job, a token, a team, a rule or a webhook.

use freshet_data::{Error, Result};

const LONGEST_NAME: usize = 100;

/// A name is safe in a path and in a URL. `of` is what has it, and `signs` are allowed beside letters and digits.
/// The error does not repeat it, since it may be a secret in the wrong place.
pub fn check_name(name: &str, of: &str, signs: &str) -> Result<()> {
    let allowed = |character: char| character.is_ascii_alphanumeric() || signs.contains(character);
    if name.starts_with(char::is_alphanumeric) && name.chars().all(allowed) && name.len() <= LONGEST_NAME {
        return Ok(());
    }
    let rule =
        format!("use up to {LONGEST_NAME} letters, digits and any of '{signs}', starting with a letter or digit");
    Err(Error::invalid(format!("that cannot be a {of}'s name")).with_hint(rule))
}
