//! One connection to a Redis server, which any number of pipelines share. It is made anew after any failure.

use std::time::Duration;

use freshet_data::{Error, Result};
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, IntoConnectionInfo, Pipeline, RedisConnectionInfo,
    RedisError, TlsCertificates, Value,
};
use tokio::sync::Mutex;

use crate::certificates::{self, Certificates};
use crate::lookup::positive_duration;
use crate::options::Options;
use crate::registry::Setting;

/// What a server answers while it starts, fails over, is busy or is full.
const PASSING: [&str; 7] = ["LOADING", "BUSY", "TRYAGAIN", "MASTERDOWN", "READONLY", "OOM", "MISCONF"];

#[derive(Clone)]
pub(super) struct Address {
    host: String,
    port: u16,
    login: RedisConnectionInfo,
    tls: Option<Certificates>,
    timeout: Duration,
}

pub(super) struct Server {
    client: Client,
    connection: Mutex<Option<MultiplexedConnection>>,
    name: String,
    timeout: Duration,
}

impl Address {
    pub fn new(options: &Options<'_>) -> Result<Self> {
        options.chosen("redis-mode")?;
        let database = options.number::<u32>("database", "a whole number", |_| true)?.unwrap_or_default();
        let mut login = RedisConnectionInfo::default().set_db(database.into()).set_skip_set_lib_name();
        if let Some(username) = options.text("username") {
            login = login.set_username(username);
        }
        if let Some(password) = options.text("password") {
            login = login.set_password(password);
        }
        let certificates = Certificates::new(options, certificates::OPTIONS)?;
        Ok(Self {
            host: options.required("host")?.into(),
            port: options.number("port", "a port's number", |_| true)?.unwrap_or_default(),
            login,
            tls: (options.flag("ssl")? || certificates.are_given()).then_some(certificates),
            timeout: positive_duration(options, "timeout")?.unwrap_or_default(),
        })
    }

    pub fn server(&self, setting: &Setting) -> Result<Server> {
        let (host, port, name) = (self.host.clone(), self.port, format!("Redis at {}:{}", self.host, self.port));
        let info = |address: ConnectionAddr| Ok(address.into_connection_info()?.set_redis_settings(self.login.clone()));
        let client = match self.tls.as_ref().map(|tls| tls.read(&setting.paths)).transpose()? {
            None => info(ConnectionAddr::Tcp(host, port)).and_then(Client::open),
            Some(pems) => {
                let client_tls =
                    pems.identity.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
                info(ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }).and_then(|info| {
                    Client::build_with_tls(info, TlsCertificates { client_tls, root_cert: pems.roots })
                })
            }
        };
        let client = client.map_err(|error| Error::failed(format!("{name}: {error}")))?;
        Ok(Server { client, connection: Mutex::default(), name, timeout: self.timeout })
    }
}

impl Server {
    pub async fn check(&self) -> Result<()> {
        self.run(redis::pipe().cmd("PING")).await.map(drop)
    }

    /// The replies to those commands that are not ignored.
    pub async fn run(&self, pipeline: &Pipeline) -> Result<Vec<Value>> {
        let attempt = async {
            let mut held = self.connection.lock().await;
            let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
            let mut connection = match &*held {
                Some(connection) => connection.clone(),
                None => held.insert(self.client.get_multiplexed_async_connection_with_config(&config).await?).clone(),
            };
            drop(held);
            pipeline.query_async(&mut connection).await
        };
        let error = match tokio::time::timeout(self.timeout, attempt).await {
            Ok(Ok(replies)) => return Ok(replies),
            Ok(Err(error)) => explain(error),
            Err(_) => Error::unavailable(format!("no answer in {:?}", self.timeout)),
        };
        // If it is locked, another pipeline is connecting already.
        if let Ok(mut held) = self.connection.try_lock() {
            *held = None;
        }
        Err(error.context(&self.name))
    }
}

fn explain(error: RedisError) -> Error {
    // A pipeline can have an error for each command, and the first tells enough.
    let first = error.clone().into_server_errors().and_then(|errors| errors.first().map(|(_, first)| first.clone()));
    let error = first.map_or(error, RedisError::from);
    let text = error.to_string();
    match error.code() {
        Some("WRONGTYPE") => {
            Error::failed(text).with_hint("choose the 'command' that fits these keys, or a 'key-prefix'")
        }
        Some("MOVED" | "ASK" | "CROSSSLOT") => Error::failed(text).with_hint("Redis Cluster is not supported"),
        Some(code) if PASSING.contains(&code) => Error::unavailable(text),
        _ if error.is_io_error() || text.contains("max number of clients") => Error::unavailable(text),
        _ => Error::failed(text),
    }
}
