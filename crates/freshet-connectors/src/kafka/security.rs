//! SASL logins and TLS stores, from the Java client's properties.
//!
//! Every store is read here, under the job's path policy, and librdkafka is given PEM text. No message shows a value.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use freshet_data::{Error, Result};
use openssl::error::ErrorStack;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::x509::X509;
use rdkafka::ClientConfig;
use regex::Regex;

use super::properties::invalid;
use crate::PathPolicy;

pub const NAMES: &str = "sasl.jaas.config sasl.mechanism sasl.password sasl.username security.protocol \
    ssl.endpoint.identification.algorithm ssl.key.password ssl.keystore.certificate.chain ssl.keystore.key \
    ssl.keystore.location ssl.keystore.password ssl.truststore.certificates ssl.truststore.location \
    ssl.truststore.password";
const LARGEST_STORE: u64 = 4 << 20;

type Values = BTreeMap<String, String>;

fn protocol(values: &Values) -> String {
    values.get("security.protocol").map_or("PLAINTEXT".into(), |name| name.trim().to_ascii_uppercase())
}

/// Does no I/O.
pub fn configure_login(values: &Values, config: &mut ClientConfig) -> Result<()> {
    let protocol = protocol(values);
    config.set("security.protocol", &protocol);
    match protocol.as_str() {
        "PLAINTEXT" | "SSL" => return Ok(()),
        "SASL_PLAINTEXT" | "SASL_SSL" => {}
        _ => return Err(invalid("security.protocol", "must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")),
    }
    let mechanism = values.get("sasl.mechanism").map(|name| name.trim().to_ascii_uppercase()).unwrap_or_default();
    if !matches!(mechanism.as_str(), "PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512") {
        let error = invalid("sasl.mechanism", "must be PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512");
        return Err(error.with_hint("Kerberos, OAUTHBEARER and AWS_MSK_IAM are not supported"));
    }
    let jaas = values.get("sasl.jaas.config").map(|text| parse_jaas(text)).transpose()?.unwrap_or_default();
    config.set("sasl.mechanism", mechanism);
    for part in ["username", "password"] {
        let name = format!("sasl.{part}");
        let value = values.get(&name).or_else(|| jaas.get(part));
        config.set(name, value.ok_or_else(|| invalid("sasl.jaas.config", &format!("must give a {part}")))?);
    }
    Ok(())
}

/// The options of a text such as `org.example.PlainLoginModule required username="ann" password="...";`.
fn parse_jaas(text: &str) -> Result<Values> {
    const OPTION: &str = r#"(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;"']+))"#;
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        let entry = format!(r"^\s*[\w.]*(?:Plain|Scram)LoginModule\s+\w+((?:\s+{OPTION})*)\s*;?\s*$");
        [&entry, OPTION, r"\\(.)"].map(|pattern| Regex::new(pattern).expect("a valid pattern"))
    });
    let [entry, option, escape] = &*PATTERNS;
    let entry = entry.captures(text).ok_or_else(|| {
        invalid("sasl.jaas.config", "must be one entry for PlainLoginModule or ScramLoginModule")
            .with_hint("write it as '...PlainLoginModule required username=\"...\" password=\"...\";'")
    })?;
    let pair = |option: regex::Captures<'_>| {
        let value = option.iter().skip(2).flatten().next().map_or("", |value| value.as_str());
        (option[1].to_owned(), escape.replace_all(value, "$1").into_owned())
    };
    Ok(option.captures_iter(&entry[1]).map(pair).collect())
}

pub fn configure_tls(values: &Values, paths: &PathPolicy, config: &mut ClientConfig) -> Result<()> {
    if !protocol(values).ends_with("SSL") {
        return Ok(());
    }
    let text = |name: &str| values.get(name).map(String::as_str);
    if text("ssl.endpoint.identification.algorithm").is_some_and(|name| matches!(name.trim(), "" | "none")) {
        config.set("ssl.endpoint.identification.algorithm", "none");
    }
    let load = |store: &str, inline: &[&str]| -> Result<Option<Store>> {
        let [location, password] = ["location", "password"].map(|part| format!("ssl.{store}.{part}"));
        let given: Vec<_> = inline.iter().copied().filter(|name| values.contains_key(*name)).collect();
        let (name, bytes) = match (given.first(), text(&location)) {
            (Some(&name), _) => (name, given.iter().map(|name| values[*name].as_str()).collect::<String>().into()),
            (None, Some(path)) => (&*location, read(path, paths).map_err(|error| error.context(quoted(&location)))?),
            (None, None) => return Ok(None),
        };
        let store = Store::parse(&bytes, text(&password).unwrap_or_default(), text("ssl.key.password"));
        store.map(Some).map_err(|error| error.context(quoted(name)))
    };
    if let Some(trusted) = load("truststore", &["ssl.truststore.certificates"])? {
        config.set("ssl.ca.pem", trusted.certificates()?);
    }
    if let Some(own) = load("keystore", &["ssl.keystore.key", "ssl.keystore.certificate.chain"])? {
        let key = own.key.as_ref().ok_or_else(|| Error::failed("the key store has no private key"))?;
        config.set("ssl.key.pem", String::from_utf8_lossy(&key.private_key_to_pem_pkcs8().map_err(unreadable)?));
        config.set("ssl.certificate.pem", own.certificates()?);
    }
    Ok(())
}

fn quoted(name: &str) -> String {
    format!("\"properties.{name}\"")
}

fn read(path: &str, paths: &PathPolicy) -> Result<Vec<u8>> {
    let (resolved, mut bytes) = (paths.check(Path::new(path))?, Vec::new());
    // Opening a pipe would never return.
    if !resolved.metadata().is_ok_and(|file| file.is_file() && file.len() <= LARGEST_STORE) {
        return Err(Error::failed(format!("{path} is missing, or is not a file of at most 4 MB")));
    }
    let outcome = File::open(resolved).and_then(|mut file| file.read_to_end(&mut bytes));
    outcome.map(|_| bytes).map_err(|error| Error::failed(format!("cannot read {path}: {error}")))
}

struct Store {
    key: Option<PKey<Private>>,
    /// The key's own comes first.
    chain: Vec<X509>,
}

impl Store {
    /// Goes by the content, as Java does: a store whose type is left at its default, JKS, is often PKCS12.
    fn parse(bytes: &[u8], password: &str, key_password: Option<&str>) -> Result<Self> {
        static BLOCK: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"-----BEGIN ([A-Z ]+)-----([A-Za-z0-9+/=\s]*)-----END").expect("a valid pattern")
        });
        if bytes.starts_with(&[0xfe, 0xed, 0xfe, 0xed]) || bytes.starts_with(&[0xce; 4]) {
            return Err(Error::failed("a JKS store cannot be read").with_hint(
                "convert it: keytool -importkeystore -srckeystore OLD.jks -destkeystore NEW.p12 -deststoretype PKCS12",
            ));
        }
        if password.contains('\0') || key_password.is_some_and(|password| password.contains('\0')) {
            return Err(Error::failed("its password has a NUL character"));
        }
        let Some(text) = str::from_utf8(bytes).ok().filter(|text| text.contains("-----BEGIN")) else {
            let parts = Pkcs12::from_der(bytes).and_then(|store| store.parse2(password)).map_err(unreadable)?;
            return Ok(Self {
                key: parts.pkey,
                chain: parts.cert.into_iter().chain(parts.ca.into_iter().flatten()).collect(),
            });
        };
        let mut store = Self { key: None, chain: Vec::new() };
        for (_, [label, body]) in BLOCK.captures_iter(text).map(|block| block.extract()) {
            // Java takes a block on one line, and OpenSSL does not.
            let body = body.split_whitespace().collect::<Vec<_>>().join("\n");
            let block = format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n");
            if label == "CERTIFICATE" {
                store.chain.push(X509::from_pem(block.as_bytes()).map_err(unreadable)?);
            } else if label.ends_with("PRIVATE KEY") {
                let password = key_password.unwrap_or_default().as_bytes();
                store.key =
                    Some(PKey::private_key_from_pem_passphrase(block.as_bytes(), password).map_err(unreadable)?);
            }
        }
        Ok(store)
    }

    fn certificates(&self) -> Result<String> {
        if self.chain.is_empty() {
            return Err(Error::failed("a TLS store has no certificate"));
        }
        let blocks = self.chain.iter().map(|certificate| certificate.to_pem()).collect::<Result<Vec<_>, _>>();
        Ok(String::from_utf8_lossy_owned(blocks.map_err(unreadable)?.concat()))
    }
}

fn unreadable(error: ErrorStack) -> Error {
    let why = error.errors().last().and_then(|error| error.reason()).unwrap_or("unknown content");
    Error::failed(format!("it cannot be read as PEM or PKCS12: {why}"))
        .with_hint("check its password; a PKCS12 store encrypted with RC2 has to be exported again")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jaas_entry_gives_its_options_however_they_are_quoted() {
        let text = r#" org.apache.flink.kafka.shaded.org.apache.kafka.common.security.scram.ScramLoginModule required
            username = 'ann' password="a \"b\\ username=c;" tokenauth=false ; "#;
        let options = parse_jaas(text).unwrap();
        assert_eq!((&*options["username"], &*options["password"]), ("ann", r#"a "b\ username=c;"#));
        for text in ["com.sun.Krb5LoginModule required keyTab=hunter2;", "PlainLoginModule required password=\"hunter2"]
        {
            assert!(!parse_jaas(text).unwrap_err().to_string().contains("hunter2"));
        }
    }
}
