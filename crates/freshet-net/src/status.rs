//! Errors on the wire. They keep their kind and their hint.

use std::error::Error as _;

use freshet_data::{Error, ErrorKind};
use tonic::{Code, Status};

pub fn encode_error(error: &Error) -> String {
    serde_json::to_string(error).unwrap_or_else(|_| error.to_string())
}

pub fn decode_error(json: &str) -> Error {
    serde_json::from_str(json).unwrap_or_else(|_| Error::internal(json))
}

pub fn to_status(error: Error) -> Status {
    let code = match error.kind() {
        ErrorKind::Invalid => Code::InvalidArgument,
        ErrorKind::Failed => Code::FailedPrecondition,
        ErrorKind::Unavailable => Code::Unavailable,
        ErrorKind::Internal => Code::Internal,
    };
    Status::with_details(code, error.to_string(), encode_error(&error).into())
}

/// A status that carries no error of ours comes from the connection, so a retry can help.
pub fn from_status(status: Status) -> Error {
    serde_json::from_slice(status.details()).unwrap_or_else(|_| match status.code() {
        Code::Unauthenticated => Error::failed("the token was refused")
            .with_hint("set FRESHET_TOKEN to the cluster's own token; a named one will not do"),
        Code::OutOfRange | Code::Unimplemented => Error::failed(format!("the call was refused: {status}")),
        _ => {
            let cause = std::iter::successors(status.source(), |&cause| cause.source()).last();
            Error::unavailable(cause.map_or_else(|| status.message().to_owned(), ToString::to_string))
        }
    })
}
