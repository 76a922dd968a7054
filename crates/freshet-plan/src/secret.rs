//! Which parts of an option are secret, and how they are kept out of all that is shown.
//!
//! Text that we put together from options goes through [`shown`]. Text that a library or a server made, and that may
//! quote what it was given, goes through [`scrub`], which knows every secret that this process has used.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{LazyLock, PoisonError, RwLock};

use freshet_data::closest;
use regex::Regex;

pub const HIDDEN: &str = "******";
/// A shorter secret is likely to be part of ordinary words, so it is hidden only where it stands alone.
pub const DISTINCTIVE_LENGTH: usize = 8;

/// `${secret:NAME}`
pub static REFERENCE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\{secret:([^}]*)\}"));
/// People leave a slash in a password unescaped, which only digits before it tell from a port and a path.
static URL_PASSWORD: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:://[^/:@\s]*:|:oracle:\w+:[^/@\s]*/)((?:\d*[^\d/\s]\S*?|\d*)(?:@[^/\s]*)?)@"));
/// Names that mean a credential only in a URL's query, and not before a `{{column}}`.
static URL_KEY: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)[?&](?:key|code|sig|signature)=([^&\s{'][^&\s']*)"));
/// In a URL's query, or a JAAS entry. A script doubles the quotes in it.
static PARAMETER: LazyLock<Regex> = LazyLock::new(|| pattern(r#"([\w.-]+)\s*=\s*(?:"([^"]*)"|'+([^']*)'|([^&;\s]*))"#));
/// The usual ways to write a reference within a secret option, which hold no secret themselves: after the scheme of an
/// `Authorization` header, and as the password of a JAAS entry that has nothing else but a user.
static FRAMED_REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let (reference, user) = (REFERENCE.as_str(), r#"\s+username\s*=\s*"[^"]*""#);
    let jaas = format!(r#"[\w.]+LoginModule\s+required({user})?\s+password\s*=\s*"{reference}"({user})?\s*;"#);
    pattern(&format!(r"^\s*((Bearer|Basic) {reference}|{jaas})\s*$"))
});
static USED: RwLock<BTreeSet<String>> = RwLock::new(BTreeSet::new());

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// Whether the whole value of this option, setting or parameter is a secret.
pub fn is_secret(key: &str) -> bool {
    // The options of `datagen` have the names of columns in them.
    if key.trim_matches('\'').starts_with("fields.") {
        return false;
    }
    // The error about a misspelt option shows its line.
    let is_slip = closest(key.trim_matches('\'').rsplit('.').next().unwrap_or(key), ["password"]).is_some();
    let key = key.to_lowercase().replace(['-', '_', '.'], "");
    let credentials = ["password", "passwd", "secret", "token", "jaas", "credential", "userinfo", "authorization"];
    let keys = ["apikey", "accesskey", "accountkey", "privatekey", "keystorekey", "keypem"];
    // Each service has its own name for the HTTP header that lets a caller in.
    let header = key.split_once("header").map_or("", |(_, name)| name);
    if key.ends_with("credentialssource") {
        return false;
    }
    is_slip
        || credentials.iter().chain(&keys).any(|part| key.contains(part))
        || ["auth", "cookie", "key", "signature"].iter().any(|part| header.contains(part))
}

/// The passwords inside a URL or a list of parameters.
fn inner_parts(value: &str) -> impl Iterator<Item = Range<usize>> {
    let parameters = PARAMETER.captures_iter(value).filter(|found| is_secret(&found[1]));
    let parameters = parameters.filter_map(|found| (2..=4).find_map(|group| found.get(group)));
    let in_url = URL_PASSWORD.captures_iter(value).chain(URL_KEY.captures_iter(value));
    in_url.filter_map(|found| found.get(1)).chain(parameters).map(|part| part.range())
}

/// The bytes of an option's value that must never be shown, in order. A reference to a secret is not among them.
pub fn parts(key: &str, value: &str) -> Vec<Range<usize>> {
    let mut found: Vec<_> = if is_secret(key) && !FRAMED_REFERENCE.is_match(value) {
        std::iter::once(0..value.len()).collect()
    } else {
        inner_parts(value).collect()
    };
    found.sort_by_key(|part| part.start);
    found.dedup_by(|later, earlier| {
        let overlaps = later.start <= earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
    found.retain(|part| !REFERENCE.replace_all(&value[part.clone()], "").is_empty());
    found
}

/// An option's value as it may be shown.
pub fn shown(key: &str, value: &str) -> String {
    let mut shown = value.to_owned();
    parts(key, value).into_iter().rev().for_each(|part| shown.replace_range(part, HIDDEN));
    shown
}

/// Makes [`scrub`] hide the secret parts of an option that is about to be used.
pub fn remember_option(key: &str, value: &str) {
    parts(key, value).into_iter().chain(inner_parts(value)).for_each(|part| remember(&value[part]));
    // A server may quote a header's credentials without their scheme.
    ["Basic ", "Bearer "].iter().filter_map(|scheme| value.strip_prefix(scheme)).for_each(remember);
}

pub fn remember(secret: &str) {
    if !secret.trim().is_empty() {
        USED.write().unwrap_or_else(PoisonError::into_inner).insert(secret.to_owned());
    }
}

/// `text` without any secret that this process has used.
pub fn scrub(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    // Backwards, a secret comes before any that it starts with.
    for secret in USED.read().unwrap_or_else(PoisonError::into_inner).iter().rev() {
        let stands_out = |&start: &usize| {
            let mut neighbours =
                text[..start].chars().last().into_iter().chain(text[start + secret.len()..].chars().next());
            secret.len() >= DISTINCTIVE_LENGTH || !neighbours.any(char::is_alphanumeric)
        };
        let starts: Vec<_> = text.match_indices(secret).map(|(start, _)| start).filter(stands_out).collect();
        starts.into_iter().rev().for_each(|start| text.to_mut().replace_range(start..start + secret.len(), HIDDEN));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_are_hidden_wherever_an_option_holds_them() {
        const JAAS: &str = r#"a.b.PlainLoginModule required username="ann" password="${secret:K}";"#;
        for (key, value, expected) in [
            ("password", "hunter2", "******"),
            ("properties.ssl.keystore.key", "-----BEGIN", "******"),
            ("headers.Authorization", "Bearer abc", "******"),
            ("password", "${secret:DB}", "${secret:DB}"),
            ("password", "x${secret:DB}", "******"),
            ("url", "redis://ann:p@ss@host:6379/0", "redis://ann:******@host:6379/0"),
            (
                "url",
                "jdbc:mysql://h/db?user=ann&password=é1&ssl=true",
                "jdbc:mysql://h/db?user=ann&password=******&ssl=true",
            ),
            ("url", "http://h:80/a@b?api_key=${secret:K}", "http://h:80/a@b?api_key=${secret:K}"),
            ("url", "https://h/f?code=a1==&zip_code=7&key={{id}}", "https://h/f?code=******&zip_code=7&key={{id}}"),
            ("url", "https://h/f?key=${secret:K}&sig=x", "https://h/f?key=${secret:K}&sig=******"),
            ("path", "/data/key=1/code=2", "/data/key=1/code=2"),
            ("http.sink.header.Cookie", "session=1", "******"),
            ("http.source.lookup.header.x-functions-key", "abc", "******"),
            ("http.source.lookup.header.Content-Type", "text/csv", "text/csv"),
            ("properties.pasword", "hunter2", "******"),
            ("url", "redis://ann:a/b@host/0", "redis://ann:******@host/0"),
            ("url", "redis://:1234@host/0", "redis://:******@host/0"),
            ("url", "jdbc:oracle:thin:ann/hunter2@host:1521:db", "jdbc:oracle:thin:ann/******@host:1521:db"),
            ("key.fields", "id", "id"),
            ("fields.token.length", "8", "8"),
            ("avro-confluent.basic-auth.credentials-source", "USER_INFO", "USER_INFO"),
            ("headers.Authorization", "Bearer ${secret:T}", "Bearer ${secret:T}"),
            ("headers.Authorization", "Bearer x${secret:T}", "******"),
            ("sasl.jaas.config", JAAS, JAAS),
            ("sasl.jaas.config", &JAAS.replace(';', " other=\"x\";"), "******"),
            ("sasl.jaas.config", &JAAS.replace("${secret:K}", "x"), "******"),
        ] {
            assert_eq!(shown(key, value), expected);
        }
    }

    #[test]
    fn a_used_secret_is_scrubbed_from_other_text() {
        remember_option("sasl.jaas.config", r#"PlainLoginModule required username="ann" password="correct horse";"#);
        remember("owl");
        assert_eq!(scrub("acorrect horse, an owl, a bowl for ann"), "a******, an ******, a bowl for ann");
    }
}
