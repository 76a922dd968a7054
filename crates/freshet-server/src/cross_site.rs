//! Keeps other sites' pages away from the API.
//!
//! A browser never sends the token by itself, since it is in no cookie, and no answer has a CORS header. What is here
//! holds even behind a proxy that adds the token.

use axum::http::header::{self, HeaderName, HeaderValue};
use axum::http::request::Parts;
use axum::http::{StatusCode, uri::Authority};
use axum::response::Response;
use freshet_data::Error;

use crate::refusal::Refusal;

/// A form can send none of these.
const CONTENT_TYPES: [&str; 3] = ["application/json", "application/octet-stream", "application/wasm"];

pub fn check(request: &Parts) -> Result<(), Refusal> {
    let get = |name: &str| request.headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = get("host").or(request.uri.authority().map(Authority::as_str));
    // The browser's own verdict comes first, since a proxy may have changed the host.
    let is_own = match (get("sec-fetch-site"), get("origin")) {
        (Some(site), _) => ["same-origin", "none"].contains(&site),
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, authority)| Some(authority) == host),
        (None, None) => true,
    };
    if !is_own {
        let error = Error::failed("requests from other sites' pages are refused");
        return Err(Refusal::forbidden(error.with_hint("a proxy in front of the console must keep the Host header")));
    }
    let kind = get("content-type").and_then(|kind| kind.split(';').next()).filter(|_| !request.method.is_safe());
    if kind.is_some_and(|kind| !CONTENT_TYPES.iter().any(|known| known.eq_ignore_ascii_case(kind.trim()))) {
        let error = Error::invalid("the request is not JSON").with_hint("send Content-Type: application/json");
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, error));
    }
    Ok(())
}

/// Adds each that the answer does not have.
pub async fn add_headers(mut response: Response) -> Response {
    let challenge = (response.status() == StatusCode::UNAUTHORIZED).then_some((header::WWW_AUTHENTICATE, "Bearer"));
    let always = [
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
    ];
    for (name, value) in always.into_iter().chain(challenge) {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
