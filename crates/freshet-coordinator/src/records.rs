//! Numbered, create-only records: all the agreement that a cluster needs from its store.
//!
//! Whoever creates the number after the latest wins. Old records are deleted, so a writer that slept could create a
//! number again; it therefore also looks for a later record before it believes that it has won.

use bytes::Bytes;
use freshet_data::{Error, Result};
use freshet_net::Storage;
use object_store::{ObjectStoreExt, PutMode};
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

const MAGIC: &[u8; 7] = b"FRESHET";
const VERSION: u8 = 1;

/// The stored form of a message: a magic word, the format's version, the message, and a checksum of all that.
pub fn seal(message: &impl Message) -> Bytes {
    let mut bytes = [MAGIC.as_slice(), &[VERSION], &message.encode_to_vec()].concat();
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    bytes.into()
}

/// `file` is only named in errors.
pub fn unseal<M: Message + Default>(bytes: &[u8], file: &Storage) -> Result<M> {
    let damaged = || {
        Error::failed(format!("{file} is damaged: its checksum does not match"))
            .with_hint("restore the file, or start from a savepoint or another retained checkpoint")
    };
    let checked = bytes.split_last_chunk().filter(|(body, sum)| xxh3_64(body) == u64::from_le_bytes(**sum));
    match checked.and_then(|(body, _)| body.strip_prefix(MAGIC)?.split_first()).ok_or_else(damaged)? {
        (&VERSION, message) => M::decode(message).map_err(|_| damaged()),
        (version, _) => {
            Err(Error::failed(format!("{file} is in format {version}, and this build reads format {VERSION}"))
                .with_hint("use the version of freshet that wrote it, or a later one"))
        }
    }
}

pub async fn read<M: Message + Default>(file: &Storage) -> Result<M> {
    unseal(&file.read().await?, file)
}

pub async fn write(file: &Storage, message: &impl Message) -> Result<()> {
    file.put(seal(message)).await
}

/// Checks that the storage can be written, and that it refuses to create an object twice.
pub async fn probe(storage: &Storage) -> Result<()> {
    let file = storage.join(&format!("probe-{:016x}", fastrand::u64(..)));
    let create = || file.bucket().put_opts(file.path(), Bytes::from_static(MAGIC).into(), PutMode::Create.into());
    match create().await {
        // The client repeats a request whose answer was lost.
        Ok(_) | Err(object_store::Error::AlreadyExists { .. }) => {}
        Err(object_store::Error::NotFound { .. }) => {
            return Err(Error::failed(format!("there is no bucket for {storage}")).with_hint("create the bucket first"));
        }
        Err(error) => return Err(file.write_error(error)),
    }
    let second = create().await;
    file.bucket().delete(file.path()).await.map_err(|error| file.write_error(error))?;
    match second {
        Err(object_store::Error::AlreadyExists { .. }) => Ok(()),
        Err(error) => Err(file.write_error(error)),
        Ok(_) => Err(Error::failed(format!("the store at {storage} let an object be created twice"))
            .with_hint("exactly-once results need a store that supports conditional writes (If-None-Match)")),
    }
}

#[derive(Clone)]
pub struct Records {
    folder: Storage,
}

impl Records {
    pub fn new(folder: Storage) -> Self {
        Self { folder }
    }

    pub fn file(&self, number: u64) -> Storage {
        self.folder.join(&name(number))
    }

    pub async fn latest(&self) -> Result<Option<(u64, Bytes)>> {
        loop {
            let Some(number) = self.highest().await? else { return Ok(None) };
            // Otherwise a later one has replaced it since the listing.
            if let Some(bytes) = self.file(number).get().await? {
                return Ok(Some((number, bytes)));
            }
        }
    }

    /// Whether `bytes`, which nobody else would write, is now the latest record. After an error it may be called again.
    pub async fn create(&self, number: u64, bytes: &Bytes) -> Result<bool> {
        let stored = self.file(number).create(bytes).await?;
        let is_latest = self.highest().await? <= Some(number);
        match stored {
            Some(stored) => Ok(stored == bytes && is_latest),
            // S3 answers 409 to writes that conflict, and then none of them need have won.
            None if is_latest => Err(Error::unavailable(format!("cannot create {}: a conflict", self.file(number)))),
            None => Ok(false),
        }
    }

    pub async fn prune(&self, doomed: impl Fn(u64) -> bool) -> Result<()> {
        self.folder.delete_where(|name| name.parse().is_ok_and(&doomed)).await
    }

    pub async fn highest(&self) -> Result<Option<u64>> {
        Ok(self.folder.list().await?.iter().filter_map(|object| object.location.as_ref().parse().ok()).max())
    }
}

pub fn name(number: u64) -> String {
    format!("{number:020}")
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use freshet_plan::proto::JobDefinition;
    use object_store::memory::InMemory;

    use super::*;

    fn storage() -> Storage {
        Storage::of(Arc::new(InMemory::new()))
    }

    #[test]
    fn any_damage_is_noticed() {
        let message = JobDefinition { sql: "SELECT 1".into(), graphs: vec!["{}".into()], ..Default::default() };
        let (sealed, file) = (seal(&message), Storage::open("/a").unwrap());
        assert_eq!(unseal::<JobDefinition>(&sealed, &file).unwrap(), message);
        for at in 0..sealed.len() {
            let mut flipped = sealed.to_vec();
            flipped[at] ^= 1;
            for bytes in [&flipped[..], &sealed[..at]] {
                assert!(unseal::<JobDefinition>(bytes, &file).unwrap_err().message().contains("damaged"), "byte {at}");
            }
        }
    }

    #[test]
    fn a_newer_format_is_refused_as_such() {
        let mut newer = [MAGIC.as_slice(), &[VERSION + 1], b"anything"].concat();
        newer.extend(xxh3_64(&newer).to_le_bytes());
        let error = unseal::<JobDefinition>(&newer, &Storage::open("/a").unwrap()).unwrap_err();
        assert!(
            error.message().ends_with(&format!("is in format {}, and this build reads format {VERSION}", VERSION + 1))
        );
    }

    #[tokio::test]
    async fn a_number_is_won_once_and_not_again_after_its_record_is_deleted() {
        let records = Records::new(storage());
        let (mine, theirs) = (Bytes::from("mine"), Bytes::from("theirs"));
        assert!(records.create(1, &mine).await.unwrap());
        assert!(records.create(1, &mine).await.unwrap(), "a repeated attempt finds its own record");
        assert!(!records.create(1, &theirs).await.unwrap());
        assert!(records.create(2, &mine).await.unwrap());
        records.prune(|number| number < 2).await.unwrap();
        assert!(!records.create(1, &theirs).await.unwrap());
        assert_eq!(records.latest().await.unwrap(), Some((2, mine)));
    }
}
