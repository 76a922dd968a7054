//! Calls a cluster's HTTP API: finds the leader, and repeats calls that a change of leader interrupts.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes, to_bytes};
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, Request};
use freshet_api::{JobStatus, Problem, ProblemKind};
use freshet_data::{Error, Result};
use freshet_net::{Access, Connection, MAX_MESSAGE, Tls, from_status};
use futures::{Stream, StreamExt, TryStreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;
use tonic::Status;
use tonic::client::GrpcService;

use super::Route;

pub const TOKEN_VARIABLE: &str = "FRESHET_TOKEN";

/// After this long without an answer, the next coordinator is tried.
const SILENCE: Duration = Duration::from_secs(2);
/// How long to wait for a leader while some coordinator answers. An election takes well under this.
const ELECTION: Duration = Duration::from_secs(15);
/// How long to go on trying while none does.
const NO_ANSWER: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct ClusterArgs {
    /// The cluster's coordinators, divided by commas; FRESHET_TOKEN holds the token for them
    #[arg(
        long,
        env = "FRESHET_COORDINATOR",
        value_name = "HOST:PORT",
        value_delimiter = ',',
        help_heading = "Cluster"
    )]
    coordinator: Vec<String>,
    /// Call over TLS, trusting the certificates in this PEM file
    #[arg(long, env = "FRESHET_TLS_CA", value_name = "FILE", help_heading = "Cluster")]
    tls_ca: Option<PathBuf>,
    /// The name that the cluster's certificates carry, if it is not the host that is called
    #[arg(long, env = "FRESHET_TLS_NAME", value_name = "NAME", help_heading = "Cluster")]
    tls_name: Option<String>,
}

impl ClusterArgs {
    pub fn coordinators(&self) -> Vec<String> {
        self.coordinator.iter().map(|address| address.trim().to_owned()).filter(|address| !address.is_empty()).collect()
    }

    /// `identity` is for a process that has a port of its own.
    pub fn access(&self, identity: Option<(PathBuf, PathBuf)>) -> Result<Access> {
        if self.coordinators().is_empty() {
            return Err(Error::invalid("no cluster is named")
                .with_hint("give --coordinator HOST:PORT, or set FRESHET_COORDINATOR"));
        }
        let token = std::env::var(TOKEN_VARIABLE).ok().filter(|token| !token.is_empty()).ok_or_else(|| {
            Error::failed("a cluster refuses callers without a token")
                .with_hint("set FRESHET_TOKEN to the cluster's token")
        })?;
        Access::new(&token, &Tls { identity, authority: self.tls_ca.clone(), name: self.tls_name.clone() })
    }

    pub fn client(&self) -> Result<Client> {
        Ok(Client { access: self.access(None)?, coordinators: self.coordinators() })
    }
}

pub struct Client {
    access: Access,
    coordinators: Vec<String>,
}

/// Every call must be safe to repeat. It waits however long the leader takes to answer.
impl Client {
    pub async fn get<T: DeserializeOwned>(&self, route: impl Into<Route>) -> Result<T, Problem> {
        self.call(Method::GET, route.into(), Content::default()).await
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        route: impl Into<Route>,
        body: &impl Serialize,
    ) -> Result<T, Problem> {
        self.call(Method::POST, route.into(), Content::json(body)).await
    }

    pub async fn put<T: DeserializeOwned>(&self, route: impl Into<Route>, body: &impl Serialize) -> Result<T, Problem> {
        self.call(Method::PUT, route.into(), Content::json(body)).await
    }

    pub async fn delete<T: DeserializeOwned>(&self, route: impl Into<Route>) -> Result<T, Problem> {
        self.call(Method::DELETE, route.into(), Content::default()).await
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        route: Route,
        content: Content,
    ) -> Result<T, Problem> {
        self.repeat(async |connection| read(send(connection, &method, route.as_str(), &content).await?).await).await
    }

    /// For an answer that has a line of JSON for each item.
    pub async fn stream<T: DeserializeOwned>(
        &self,
        method: Method,
        route: Route,
        content: Content,
    ) -> Result<impl Stream<Item = Result<T>> + Unpin + use<T>, Problem> {
        let body = self.repeat(async |connection| send(connection, &method, route.as_str(), &content).await).await?;
        let lines =
            FramedRead::new(StreamReader::new(body.into_data_stream().map_err(io::Error::other)), LinesCodec::new());
        Ok(lines.map(|line| parse(line.map_err(broken)?.as_bytes())))
    }

    /// The first status of the job for which `done` holds.
    pub async fn watch(&self, name: &str, mut done: impl FnMut(&JobStatus) -> bool) -> Result<JobStatus> {
        loop {
            let mut statuses = self.stream(Method::GET, ["jobs", name, "watch"].into(), Content::default()).await?;
            while let Some(Ok(status)) = statuses.next().await {
                if done(&status) {
                    return Ok(status);
                }
            }
            sleep(PAUSE).await;
        }
    }

    async fn repeat<T>(&self, call: impl AsyncFn(&mut Connection) -> Result<T, Problem>) -> Result<T, Problem> {
        let mut first_failure = None;
        loop {
            match call(&mut self.leader().await?).await {
                Err(problem) if problem.kind == ProblemKind::Unavailable => {
                    if first_failure.get_or_insert_with(Instant::now).elapsed() > ELECTION {
                        return Err(problem);
                    }
                    sleep(PAUSE).await;
                }
                answer => return answer,
            }
        }
    }

    async fn leader(&self) -> Result<Connection> {
        let (start, mut patience) = (Instant::now(), NO_ANSWER);
        loop {
            let mut reasons = Vec::new();
            for address in &self.coordinators {
                let mut connection = self.access.connect(address)?;
                let answer =
                    timeout(SILENCE, exchange(&mut connection, &Method::GET, "/readyz", &Content::default())).await;
                let error = match answer {
                    Ok(Ok(Ok(_))) => return Ok(connection),
                    Ok(Ok(Err(problem))) if problem.kind == ProblemKind::Unavailable => {
                        patience = ELECTION;
                        problem.into()
                    }
                    Ok(Ok(Err(problem))) => return Err(Error::from(problem).context(address)),
                    Ok(Err(error)) => error,
                    Err(_) => Error::unavailable("it does not answer"),
                };
                reasons.push(format!("{address}: {error}"));
            }
            if start.elapsed() > patience {
                return Err(Error::unavailable(format!("cannot reach the cluster's leader ({})", reasons.join("; ")))
                    .with_hint("check the addresses, and give --tls-ca exactly if the cluster uses TLS"));
            }
            sleep(PAUSE).await;
        }
    }
}

/// A request's body, if it has one, with its media type.
#[derive(Default)]
pub struct Content(pub Option<(&'static str, Bytes)>);

impl Content {
    pub fn json(value: &impl Serialize) -> Self {
        Self(Some(("application/json", serde_json::to_vec(value).expect("plain data").into())))
    }
}

async fn send(connection: &mut Connection, method: &Method, path: &str, content: &Content) -> Result<Body, Problem> {
    exchange(connection, method, path, content).await?
}

/// The outer error is the connection's, and the inner one the coordinator's answer.
async fn exchange(
    connection: &mut Connection,
    method: &Method,
    path: &str,
    content: &Content,
) -> Result<Result<Body, Problem>> {
    let request = Request::builder().method(method).uri(path);
    let request = match &content.0 {
        Some((kind, bytes)) => {
            request.header(CONTENT_TYPE, *kind).body(tonic::body::Body::new(Body::from(bytes.clone())))
        }
        None => request.body(tonic::body::Body::empty()),
    };
    let request = request.map_err(|error| Error::invalid(format!("cannot make the request: {error}")))?;
    std::future::poll_fn(|context| connection.poll_ready(context)).await.map_err(broken)?;
    let (head, body) = connection.call(request).await.map_err(broken)?.into_parts();
    if head.status.is_success() {
        return Ok(Ok(Body::new(body)));
    }
    let bytes = to_bytes(Body::new(body), MAX_MESSAGE).await.map_err(broken)?;
    // Any other answer is from a proxy, or from a port that is no coordinator's.
    let other = |_| {
        let message = format!("the answer was \"{}\", and not a coordinator's", head.status);
        if head.status.is_server_error() { Error::unavailable(message) } else { Error::failed(message) }.into()
    };
    Ok(Err(serde_json::from_slice(&bytes).unwrap_or_else(other)))
}

async fn read<T: DeserializeOwned>(body: Body) -> Result<T, Problem> {
    Ok(parse(&to_bytes(body, MAX_MESSAGE).await.map_err(broken)?)?)
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| {
        Error::failed(format!("cannot read the cluster's answer: {error}"))
            .with_hint("use the cluster's version of freshet")
    })
}

fn broken(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    from_status(Status::from_error(Box::new(error)))
}
