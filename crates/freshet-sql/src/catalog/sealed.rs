//! Keeps a password that a shared definition holds from being sent anywhere but where its author meant.
//!
//! While a table has such a password, only options that are known to name no server, and not to weaken how one is
//! reached, may be changed. Whoever gives the password again may change any.

use freshet_data::{Error, Result};
use freshet_plan::secret;

use super::is_stored;
use crate::syntax::command::Options;

/// Options, and the first parts of options.
const HARMLESS: &str = "scan sink source lookup format json csv raw debezium-json canal-json maxwell-json ogg-json \
    fields fields-prefix fields-include topic topic-pattern table-name schema-name slot.name publication.name server-id \
    changelog-mode key-prefix ttl properties.group.id properties.client.id properties.auto.offset.reset \
    properties.isolation.level";

fn is_harmless(key: &str) -> bool {
    let key = key.strip_prefix("key.").or(key.strip_prefix("value.")).unwrap_or(key);
    let covers = |known| key.strip_prefix(known).is_some_and(|rest: &str| rest.is_empty() || rest.starts_with('.'));
    HARMLESS.split_whitespace().any(covers) && !key.contains("webhook") && !key.ends_with("url")
}

/// `new` are the options that a hint, `LIKE` or `ALTER TABLE` has made of `old`.
pub fn check(old: &Options, new: &Options) -> Result<()> {
    // A shared view's hint has stored places too, but never a password.
    let mut stored = new.iter().filter(|(_, (_, span))| is_stored(*span));
    let Some((sealed, _)) = stored.find(|(key, (value, _))| !secret::parts(key, value).is_empty()) else {
        return Ok(());
    };
    let differs = |key: &String| old.get(key).map(|(value, _)| value) != new.get(key).map(|(value, _)| value);
    let Some(key) = new.keys().chain(old.keys()).find(|key| differs(key) && !is_harmless(key)) else { return Ok(()) };
    let error = Error::invalid(format!(
        "the option \"{key}\" cannot be changed, since the shared catalog's password in \"{sealed}\" might then go elsewhere"
    ));
    let error = error.with_hint(format!("give \"{sealed}\" again as well"));
    Err(new.get(key).into_iter().fold(error, |error, (_, span)| error.at(*span)))
}
