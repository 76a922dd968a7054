//! Errors as HTTP answers. Every one has a [`Problem`] for its body.

use axum::Json;
use axum::body::to_bytes;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use freshet_api::Problem;
use freshet_data::{Error, ErrorKind};

use crate::routes::MAX_REQUEST_BYTES;

pub type Answer<T> = Result<Json<T>, Refusal>;

#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub problem: Box<Problem>,
}

impl Refusal {
    pub fn new(status: StatusCode, error: Error) -> Self {
        Self { status, problem: Box::new(error.into()) }
    }

    pub fn forbidden(error: Error) -> Self {
        Self::new(StatusCode::FORBIDDEN, error)
    }

    pub fn not_found(error: Error) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::Failed => StatusCode::CONFLICT,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, Json(self.problem)).into_response()
    }
}

/// The router and its extractors refuse a request in plain text, or in none.
pub async fn as_problem(response: Response) -> Response {
    let status = response.status();
    if !status.is_client_error() || response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json")
    {
        return response;
    }
    let text = to_bytes(response.into_body(), 4096).await.unwrap_or_default();
    let message = match status {
        StatusCode::PAYLOAD_TOO_LARGE => {
            format!("the request is larger than the limit of {} MiB", MAX_REQUEST_BYTES >> 20)
        }
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => "there is no such route".into(),
        _ if text.is_empty() => "the request is malformed".into(),
        _ => String::from_utf8_lossy(&text).into(),
    };
    Refusal::new(status, Error::invalid(message).with_hint("/api/v1/openapi.json describes the API")).into_response()
}
