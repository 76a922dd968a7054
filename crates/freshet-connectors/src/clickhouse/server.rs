//! Queries over ClickHouse's HTTP interface, in forms that old and current releases both take.

use bytes::Bytes;
use freshet_data::{Error, Result};
use serde::Deserialize;
use url::Url;

use super::types::{quoted, split, unquote};
use crate::http::client::Client;

/// The server's codes for overload, timeouts, a full disk, and replicas or their keeper out of reach.
const PASSING: [u32; 15] = [159, 202, 203, 209, 210, 236, 241, 242, 243, 252, 279, 285, 319, 394, 999];

pub(super) struct Session {
    pub client: Client,
    pub username: String,
    pub password: Option<String>,
}

#[derive(Clone)]
pub(super) struct Name {
    pub database: String,
    pub table: String,
}

/// A table's engine, and for a `Distributed` one its cluster and the table on each shard.
pub(super) struct Engine {
    pub name: String,
    pub distributes: Option<(String, Name)>,
}

impl Name {
    pub fn quoted(&self) -> String {
        format!("{}.{}", quoted(&self.database, '`'), quoted(&self.table, '`'))
    }

    /// A condition on a system table, whose column `table` has the table's name.
    pub fn condition(&self, table: &str) -> String {
        format!("database = {} AND {table} = {}", quoted(&self.database, '\''), quoted(&self.table, '\''))
    }
}

impl Session {
    pub async fn post(&self, url: &Url, settings: &[(&str, &str)], body: Bytes) -> Result<Vec<u8>> {
        let mut url = url.clone();
        // Otherwise an error can follow a status of 200.
        url.query_pairs_mut().append_pair("wait_end_of_query", "1").extend_pairs(settings);
        let fill = |request: reqwest::RequestBuilder| {
            let user_info = format!("{}:{}", self.username, self.password.as_deref().unwrap_or_default());
            request.header("authorization", crate::secrets::basic_authorization(&user_info)).body(body.clone())
        };
        let reply = self.client.send(&url, fill).await?;
        if reply.status.is_success() {
            return Ok(reply.body);
        }
        let text = String::from_utf8_lossy(&reply.body);
        let code = text.strip_prefix("Code: ").and_then(|rest| rest.split([',', '.']).next()?.parse().ok());
        let Some(code) = code else { return Err(reply.refusal(reply.status.is_server_error() || reply.status == 429)) };
        let message = format!(
            "{}: {}",
            reply.server,
            text.lines().next().unwrap_or_default().chars().take(500).collect::<String>()
        );
        Err(if PASSING.contains(&code) { Error::unavailable(message) } else { Error::failed(message) })
    }

    /// The rows of a query whose columns are all strings.
    pub async fn select<const N: usize>(&self, url: &Url, query: &str) -> Result<Vec<[String; N]>> {
        #[derive(Deserialize)]
        struct Reply {
            data: Vec<Vec<String>>,
        }
        let body = self.post(url, &[], format!("{query} FORMAT JSONCompact").into()).await?;
        let rows = serde_json::from_slice::<Reply>(&body).ok();
        rows.and_then(|rows| rows.data.into_iter().map(|row| row.try_into().ok()).collect()).ok_or_else(|| {
            Error::failed(format!("{} does not answer as ClickHouse does", url.origin().ascii_serialization()))
                .with_hint("name its HTTP port, which is usually 8123")
        })
    }

    /// `None` if the server has no such table.
    pub async fn engine(&self, url: &Url, name: &Name) -> Result<Option<Engine>> {
        let query = format!("SELECT engine, engine_full FROM system.tables WHERE {}", name.condition("name"));
        let Some([engine, full]) = self.select(url, &query).await?.pop() else { return Ok(None) };
        let distributes = full.strip_prefix("Distributed(").and_then(|rest| match split(rest)[..] {
            [cluster, database, table, ..] => {
                // Without a sharding key, the table's name is followed by the bracket and any settings.
                let table = table.rsplit_once(')').filter(|_| !table.ends_with('\'')).map_or(table, |(table, _)| table);
                let database =
                    Some(unquote(database)?).filter(|named| !named.is_empty()).unwrap_or(name.database.clone());
                Some((unquote(cluster)?, Name { database, table: unquote(table)? }))
            }
            _ => None,
        });
        Ok(Some(Engine { name: engine, distributes }))
    }
}
