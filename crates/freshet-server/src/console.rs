//! Serves the console's files, which are built into the binary. They hold no data, so they need no token.

use axum::Router;
use axum::extract::Path;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rust_embed::Embed;

/// A debug build reads them from the source folder on each request.
#[derive(Embed)]
#[folder = "console"]
struct Files;

/// Only the console's own files run, they reach only this origin, and no string can be turned into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(HeaderName, &str); 2] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    // The browser asks each time, so that it never mixes the files of two releases.
    (header::CACHE_CONTROL, "no-cache"),
];

pub fn routes() -> Router {
    Router::new()
        .route("/", get(async |request: HeaderMap| file("index.html", &request)))
        .route("/console/{*path}", get(async |Path(path): Path<String>, request: HeaderMap| file(&path, &request)))
}

fn file(path: &str, request: &HeaderMap) -> Response {
    let Some(file) = Files::get(path) else {
        return (StatusCode::NOT_FOUND, HEADERS, "The console has no such file.\n").into_response();
    };
    let tag = format!("\"{}\"", BASE64_URL_SAFE_NO_PAD.encode(file.metadata.sha256_hash()));
    if request.get(header::IF_NONE_MATCH).is_some_and(|held| *held == tag) {
        return (StatusCode::NOT_MODIFIED, HEADERS, [(header::ETAG, tag)]).into_response();
    }
    let kind = format!("{}; charset=utf-8", file.metadata.mimetype());
    (HEADERS, [(header::ETAG, tag), (header::CONTENT_TYPE, kind)], file.data).into_response()
}
