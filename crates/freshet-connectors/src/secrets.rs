//! Gives `${secret:NAME}` its value, from the folder in `FRESHET_SECRETS_DIR` or the variable `FRESHET_SECRET_NAME`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use freshet_data::{Error, Result};
use freshet_plan::secret::{self, REFERENCE};
use url::Url;

use crate::filesystem::io_error;

const FOLDER_VARIABLE: &str = "FRESHET_SECRETS_DIR";

pub fn secrets_folder() -> Option<PathBuf> {
    env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

/// For a script's options. Text that was shown or saved has stars for its passwords, and must not be run so.
pub(crate) fn check_written(options: &BTreeMap<String, String>) -> Result<()> {
    let is_starred = |part: &str| part.contains('*') && part.chars().all(|c| "*'\"\r\n".contains(c));
    match options.iter().find(|(key, value)| secret::parts(key, value).into_iter().any(|part| is_starred(&value[part])))
    {
        Some((key, _)) => Err(Error::invalid(format!("the option \"{key}\" has stars in place of its secret"))
            .with_hint("secrets are never shown or saved; type it again, or write ${secret:NAME}")),
        None => check(options),
    }
}

/// Checks the form of every reference, without reading any.
fn check(options: &BTreeMap<String, String>) -> Result<()> {
    let is_plain = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
    };
    let is_sound = |value: &str| {
        value.matches("${secret:").count() == REFERENCE.captures_iter(value).filter(|found| is_plain(&found[1])).count()
    };
    options.iter().find(|(_, value)| !is_sound(value)).map_or(Ok(()), |(key, _)| {
        Err(Error::invalid(format!("the option \"{key}\" names a secret wrongly"))
            .with_hint("write ${secret:NAME}, with a name of letters, digits, '_', '-' and '.'"))
    })
}

/// The options as they are to be used. From here on, their secrets are scrubbed from errors and logs.
pub(crate) fn resolve(options: &BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
    check(options)?;
    let folder = secrets_folder();
    let resolve = |(key, value): (&String, &String)| {
        let (mut resolved, mut copied) = (String::new(), 0);
        for found in REFERENCE.captures_iter(value) {
            let secret = read(&found[1], folder.as_deref());
            let secret = secret.map_err(|error| error.context(format!("the option \"{key}\"")))?;
            remember(&secret);
            resolved.extend([&value[copied..found.get_match().start()], &secret]);
            copied = found.get_match().end();
        }
        resolved += &value[copied..];
        secret::remember_option(key, &resolved);
        Ok((key.clone(), resolved))
    };
    options.iter().map(resolve).collect()
}

/// A server that refuses a request often quotes its path and query, and those are what is secret about a URL.
fn remember(secret: &str) {
    secret::remember(secret);
    let Some(url) = Url::parse(secret).ok().filter(|url| matches!(url.scheme(), "http" | "https")) else { return };
    let parts = [url.path().trim_matches('/'), url.query().unwrap_or_default()];
    parts.into_iter().filter(|part| part.len() >= secret::DISTINCTIVE_LENGTH).for_each(secret::remember);
}

/// The value of an `Authorization` header for `user:password`. A server may quote it, so it is a secret of its own.
pub(crate) fn basic_authorization(user_info: &str) -> String {
    let encoded = STANDARD.encode(user_info);
    secret::remember(&encoded);
    format!("Basic {encoded}")
}

fn read(name: &str, folder: Option<&Path>) -> Result<String> {
    let unreadable = |why: &str| Error::failed(format!("cannot read the secret \"{name}\": {why}"));
    match folder.map(|folder| fs::read(folder.join(name))) {
        Some(Ok(bytes)) => {
            let text = crate::text_of(&bytes).map_err(|error| unreadable(&error.to_string()))?;
            // Editors and `echo` add line breaks and blank lines, and no password is meant to have them.
            let end = text.trim_end().len();
            let secret = &text[..text[end..].find(['\r', '\n']).map_or(text.len(), |spaces| end + spaces)];
            if secret.trim().len() < secret.len() {
                tracing::warn!("the file of the secret \"{name}\" starts or ends with a space, which is a part of it");
            }
            return Ok(secret.to_owned());
        }
        Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => {
            return Err(io_error("read the secret", format!("\"{name}\""), error));
        }
        _ => {}
    }
    let variable = format!("FRESHET_SECRET_{}", name.replace(['-', '.'], "_"));
    env::var(&variable).or_else(|_| env::var(variable.to_uppercase())).map_err(|_| {
        Error::failed(format!("there is no secret \"{name}\"")).with_hint(format!(
            "where the job runs, set {}, or put a file \"{name}\" in the folder that {FOLDER_VARIABLE} names",
            variable.to_uppercase()
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_gives_its_secret_however_it_was_saved() {
        let folder = tempfile::tempdir().unwrap();
        let saved = |bytes: &[u8]| {
            fs::write(folder.path().join("key"), bytes).unwrap();
            read("key", Some(folder.path())).map_err(|error| error.to_string())
        };
        assert_eq!(saved("\u{feff}a\nb\r\n  \r\n".as_bytes()).unwrap(), "a\nb");
        assert_eq!(saved(b"a b \n").unwrap(), "a b ");
        assert!(saved(b"\xff\xfea\0").unwrap_err().contains("it is in UTF-16"));
    }

    #[test]
    fn credentials_are_scrubbed_from_an_answer_that_quotes_their_header() {
        assert_eq!(secret::scrub(&basic_authorization("ann:open sesame")), "Basic ******");
        secret::remember_option("http.sink.header.Authorization", "Bearer 0a1b2c3d4e");
        assert_eq!(secret::scrub("the token 0a1b2c3d4e has expired"), "the token ****** has expired");
    }

    #[test]
    fn a_secret_url_is_scrubbed_from_an_answer_that_quotes_its_path() {
        remember("https://hooks.example.com/T0123/a1b2c3d4?sig=e5f6a7b8");
        assert_eq!(secret::scrub("Cannot POST /T0123/a1b2c3d4?sig=e5f6a7b8"), "Cannot POST /******?******");
    }
}
