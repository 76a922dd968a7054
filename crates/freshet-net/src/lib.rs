//! How Freshet's processes reach their storage and each other: storage URLs, tokens and TLS. Never knows jobs.

mod accept;
mod access;
mod modules;
mod status;
mod storage;

pub use accept::caller_address;
pub use access::{Access, Connection, MAX_MESSAGE, Tls};
pub use status::{decode_error, encode_error, from_status, to_status};
pub use storage::{Storage, store_error};
