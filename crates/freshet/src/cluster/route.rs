//! The address of a call to the API. Names and values in it stay text.

use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone)]
pub struct Route(String);

impl<const N: usize> From<[&str; N]> for Route {
    fn from(segments: [&str; N]) -> Self {
        let escaped = segments.map(|segment| utf8_percent_encode(segment, ESCAPED).to_string());
        Self(format!("/api/v1/{}", escaped.join("/")))
    }
}

impl Route {
    /// Adds a query parameter, if it has a value.
    #[must_use]
    pub fn with(self, key: &str, value: Option<impl Display>) -> Self {
        let Some(value) = value.map(|value| value.to_string()) else { return self };
        let mark = if self.0.contains('?') { '&' } else { '?' };
        Self(format!("{}{mark}{key}={}", self.0, utf8_percent_encode(&value, ESCAPED)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}
