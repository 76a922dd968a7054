//! Named tokens as they are stored and checked.
//!
//! A secret is `frt_NAME_RANDOM`, and only its SHA-256 is kept. It has 192 random bits, so a slow hash would add nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use freshet_api::{Caller, Token};
use freshet_coordinator::Document;
use freshet_data::{Error, Result};
use freshet_net::Storage;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

pub const DOCUMENT: &str = "tokens";
const PREFIX: &str = "frt_";
/// Bounds the load that callers without a valid token can put on the storage.
const REREAD_PAUSE: Duration = Duration::from_millis(100);
const REREAD_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Keyring(pub(super) BTreeMap<String, Key>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Key {
    #[serde(flatten)]
    pub token: Token,
    sha256: String,
}

/// Whether `text` has the form of a named token's secret.
pub fn is_secret(text: &str) -> bool {
    text.starts_with(PREFIX)
}

fn digest(secret: &str) -> String {
    BASE64_STANDARD.encode(Sha256::digest(secret))
}

impl Keyring {
    /// The key that `secret` is of, even if it has expired.
    pub fn find(&self, secret: &str) -> Option<Key> {
        let (name, _) = secret.strip_prefix(PREFIX)?.rsplit_once('_')?;
        let presented = digest(secret);
        self.0.get(name).filter(|key| key.sha256.as_bytes().ct_eq(presented.as_bytes()).into()).cloned()
    }
}

impl Key {
    /// A new key, and its secret.
    pub(super) fn generate(token: Token) -> Result<(Self, String)> {
        let mut random = [0; 24];
        getrandom::fill(&mut random).map_err(|error| Error::internal(format!("cannot get random bytes: {error}")))?;
        let secret = format!("{PREFIX}{}_{}", token.name, random.map(|byte| format!("{byte:02x}")).concat());
        Ok((Self { token, sha256: digest(&secret) }, secret))
    }

    pub fn caller(&self) -> Caller {
        Caller { name: self.token.name.clone(), role: self.token.role, team: self.token.team.clone() }
    }

    pub fn has_expired(&self) -> bool {
        self.token.expires_at.is_some_and(|at| at <= Timestamp::now())
    }

    /// Resolves when it is revoked or expires, or when `keyring` is no longer kept up to date.
    pub async fn lapse(self, mut keyring: watch::Receiver<Arc<Keyring>>) {
        let is_gone =
            |keyring: &Arc<Keyring>| keyring.0.get(&self.token.name).is_none_or(|key| key.sha256 != self.sha256);
        let revoked = async { drop(keyring.wait_for(is_gone).await) };
        let expired = async {
            while !self.has_expired() {
                sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::select! {
            () = revoked => {}
            () = expired => {}
        }
    }
}

/// The tokens for a coordinator that does not lead. Callers that arrive together share one read of the storage.
#[derive(Default)]
pub struct Rereader(Mutex<Option<(Instant, Result<Arc<Keyring>>)>>);

impl Rereader {
    /// The read begins after this call, so it has every change that was made before it.
    pub async fn read(&self, storage: &Storage) -> Result<Arc<Keyring>> {
        let asked = Instant::now();
        let mut last = self.0.lock().await;
        match &*last {
            Some((began, keyring)) if *began > asked => return keyring.clone(),
            Some((began, _)) => sleep_until(*began + REREAD_PAUSE).await,
            None => {}
        }
        // Noted first, so that the pause also follows a read whose caller has left.
        let (_, keyring) = last.insert((Instant::now(), Err(Error::unavailable("cannot read the tokens in time"))));
        if let Ok(read) = timeout(REREAD_TIME, Document::read(storage, DOCUMENT)).await {
            *keyring = read.map(Arc::new).map_err(|_| Error::unavailable("cannot read the tokens from the storage"));
        }
        keyring.clone()
    }
}
