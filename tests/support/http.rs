//! Calls a server that a test has started.

use std::sync::LazyLock;

use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;
use tokio::runtime::Runtime;

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// Empty for a stream of JSON lines, whose end is not waited for.
    pub text: String,
    /// Null unless it is JSON.
    pub body: Value,
}

pub fn client() -> &'static Client {
    static CLIENT: LazyLock<Client> = LazyLock::new(|| {
        #[expect(deprecated, reason = "it is the provider that the binary has")]
        drop(rustls::crypto::ring::default_provider().install_default());
        // Servers are killed and restarted, so no connection is kept.
        Client::builder().no_proxy().pool_max_idle_per_host(0).timeout(super::PATIENCE).build().unwrap()
    });
    &CLIENT
}

pub fn request(address: &str, method: &str, path: &str) -> RequestBuilder {
    client().request(Method::from_bytes(method.as_bytes()).unwrap(), format!("http://{address}{path}"))
}

#[track_caller]
pub fn send(request: RequestBuilder) -> Reply {
    try_send(request).unwrap()
}

pub fn try_send(request: RequestBuilder) -> reqwest::Result<Reply> {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.block_on(async {
        let response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let is = |wanted: &str| headers.get("content-type").is_some_and(|kind| kind == wanted);
        let text = if is("application/x-ndjson") { String::new() } else { response.text().await? };
        let body = if is("application/json") { serde_json::from_str(&text).unwrap() } else { Value::Null };
        Ok(Reply { status, headers, text, body })
    })
}
