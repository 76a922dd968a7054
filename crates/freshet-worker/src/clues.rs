//! What a task notices of its rows, for the doctor. None of it costs anything for a row that is on time and not sampled.

mod keys;
mod reading;

pub use keys::KeySampler;
pub use reading::Reading;
