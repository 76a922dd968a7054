//! The client for a cloud's bucket, with its settings.
//!
//! They come from the cloud's usual variables, unless the URL's scheme names a store of its own: `s3+east://` takes
//! `FRESHET_STORE_EAST_AWS_ENDPOINT` and the like, and none of the usual ones, so two stores' keys are never mixed.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::{BackoffConfig, ObjectStore, ObjectStoreScheme, RetryConfig};
use url::{Position, Url};

use super::uploads::TidyUploads;

type Refusal = Box<dyn std::error::Error>;

/// The bucket of `url`, and the folder in it. A `timeout` replaces the 30 s that a whole request may take by default.
pub fn open(url: &Url, timeout: Option<Duration>) -> Result<(Arc<dyn ObjectStore>, Path), Refusal> {
    let (scheme, store) = url.scheme().split_once('+').map_or((url.scheme(), None), |(own, store)| (own, Some(store)));
    if scheme == "https" {
        return Err("it does not say which kind of store it is".into());
    }
    let url = Url::parse(&format!("{scheme}{}", &url[Position::AfterScheme..]))?;
    let (kind, folder) = ObjectStoreScheme::parse(&url)?;
    let settings = store.map(settings_of).transpose()?;
    // Callers try again without limit, so short attempts only make them notice sooner that the store is back.
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(1), ..BackoffConfig::default() };
    let retry = RetryConfig { backoff, max_retries: 4, retry_timeout: Duration::from_secs(60) };
    let timeout = timeout.map(|timeout| ("timeout".to_owned(), format!("{}s", timeout.as_secs())));
    // The three builders have these methods, but no trait.
    macro_rules! build {
        ($builder:ident $(, $more:ident($value:expr))?) => {{
            let mut builder = if settings.is_some() { $builder::new() } else { $builder::from_env() };
            for (key, value) in timeout.iter().chain(settings.iter().flatten()) {
                builder = builder.with_config(key.parse()?, value);
            }
            Box::new(builder.with_url(&url[..Position::BeforePath]).with_retry(retry)$(.$more($value))?.build()?)
        }};
    }
    let bucket: Box<dyn ObjectStore> = match kind {
        ObjectStoreScheme::AmazonS3 => build!(AmazonS3Builder, with_allow_http(true)),
        ObjectStoreScheme::GoogleCloudStorage => build!(GoogleCloudStorageBuilder),
        ObjectStoreScheme::MicrosoftAzure => build!(MicrosoftAzureBuilder),
        _ => return Err("its scheme is not supported".into()),
    };
    Ok((Arc::new(TidyUploads(bucket.into())), folder))
}

fn settings_of(store: &str) -> Result<Vec<(String, String)>, Refusal> {
    if store.is_empty() || !store.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err("a store's name is made of letters and digits".into());
    }
    let prefix = format!("FRESHET_STORE_{}_", store.to_uppercase());
    let setting = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Some((name.to_str()?.strip_prefix(&prefix)?.to_lowercase(), value.into_string().ok()?))
    };
    let settings: Vec<_> = std::env::vars_os().filter_map(setting).collect();
    if settings.is_empty() {
        return Err(format!("no variable starts with {prefix}, as {prefix}AWS_ACCESS_KEY_ID would").into());
    }
    Ok(settings)
}
