//! The mistakes of a script, as they are reported: each once, and only so many.

use freshet_data::Error;

/// Showing one takes time in proportion to the whole script.
pub const MOST_MISTAKES: usize = 100;

#[derive(Default)]
pub struct Mistakes(Vec<Error>);

impl Mistakes {
    /// Says whether it is new. A mistake in a table's options comes up at every use of the table.
    pub fn add(&mut self, error: &Error) -> bool {
        let is_new = !self.0.contains(error);
        self.0.extend(is_new.then(|| error.clone()));
        is_new
    }

    /// Whether the rest of the script is to be passed over.
    pub fn are_enough(&self) -> bool {
        self.0.len() >= MOST_MISTAKES
    }

    pub fn into_errors(self) -> impl Iterator<Item = Error> {
        self.0.into_iter()
    }
}
