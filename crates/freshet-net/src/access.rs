//! Tokens and TLS, for both ends of a connection. Every port is served through here, so none can forget the token.

use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use freshet_data::{Error, Result};
use subtle::ConstantTimeEq;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tonic::Status;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::interceptor::InterceptedService;
use tonic::service::{Interceptor, Routes};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Server};

use crate::accept::{acceptor, connections};

/// The largest gRPC message: a batch of large values, or the manifest of a job with very many files.
pub const MAX_MESSAGE: usize = 1 << 30;

const PING_INTERVAL: Duration = Duration::from_secs(1);
/// A peer that does not answer a ping for this long is taken for dead.
const PING_TIMEOUT: Duration = Duration::from_secs(4);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Credits bound what is in flight, so HTTP/2's own windows are only set out of the way.
const WINDOW: u32 = 64 << 20;
const FRAME: u32 = 1 << 20;

pub type Connection = InterceptedService<Channel, Bearer>;

/// Files in PEM form.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// A certificate chain and its key. With them, the process's port speaks TLS.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// With this, or with an identity, the process calls others over TLS. It defaults to the identity's certificate.
    pub authority: Option<PathBuf>,
    /// The name that others' certificates must carry, in place of the host that they are reached at.
    pub name: Option<String>,
}

#[derive(Clone)]
pub struct Access {
    bearer: Bearer,
    server: Option<TlsAcceptor>,
    client: Option<ClientTlsConfig>,
}

#[derive(Clone)]
pub struct Bearer(AsciiMetadataValue);

impl Access {
    pub fn new(token: &str, tls: &Tls) -> Result<Self> {
        let header = format!("Bearer {token}").parse::<AsciiMetadataValue>().ok();
        let mut header = header
            .filter(|_| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()))
            .ok_or_else(|| Error::invalid("a token must be printable ASCII without spaces, and not empty"))?;
        header.set_sensitive(true);
        let mut access = Self { bearer: Bearer(header), server: None, client: None };
        if let Some((certificate, key)) = &tls.identity {
            access.server = Some(acceptor(&read(certificate)?, &read(key)?).map_err(|error| tls_error(&*error))?);
        }
        if let Some(authority) = tls.authority.as_ref().or(tls.identity.as_ref().map(|(certificate, _)| certificate)) {
            let client = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(authority)?));
            access.client = Some(tls.name.iter().fold(client, ClientTlsConfig::domain_name));
        }
        Ok(access)
    }

    /// Connects to `HOST:PORT` on the first call.
    pub fn connect(&self, address: &str) -> Result<Connection> {
        let scheme = if self.client.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}")).ok();
        let mut endpoint = endpoint
            .filter(|endpoint| endpoint.uri().port().is_some() && !address.contains('/'))
            .ok_or_else(|| Error::invalid(format!("\"{address}\" is not of the form HOST:PORT")))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(WINDOW);
        if let Some(tls) = &self.client {
            endpoint = endpoint.tls_config(tls.clone()).map_err(|error| tls_error(&error))?;
        }
        Ok(InterceptedService::new(endpoint.connect_lazy(), self.bearer.clone()))
    }

    /// Whether a request with these headers has the cluster's own token.
    pub fn is_presented(&self, headers: &HeaderMap) -> bool {
        headers.get(AUTHORIZATION).is_some_and(|token| token.as_bytes().ct_eq(self.bearer.0.as_bytes()).into())
    }

    /// Serves `guarded` to callers that present the token, and `open` as it is. Only ends on an error.
    pub async fn serve(&self, listener: TcpListener, guarded: Routes, open: Router) -> Result<()> {
        let access = self.clone();
        let guard = middleware::from_fn(move |request: Request, next: Next| {
            let allowed = access.is_presented(request.headers());
            async move { if allowed { next.run(request).await } else { refusal(&request) } }
        });
        let routes = Routes::from(guarded.into_axum_router().layer(guard).merge(open));
        let mut server = Server::builder()
            .accept_http1(true)
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PING_TIMEOUT))
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(WINDOW)
            .max_frame_size(FRAME);
        let router = server.add_routes(routes);
        let speaks = |stream: TcpStream| async { stream.peek(&mut [0]).await.map(|_| stream) };
        let served = match &self.server {
            Some(tls) => router.serve_with_incoming(connections(listener, |stream| tls.accept(stream))).await,
            None => router.serve_with_incoming(connections(listener, speaks)).await,
        };
        served.map_err(|error| Error::failed(format!("cannot serve the port: {error}")))
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: tonic::Request<()>) -> Result<tonic::Request<()>, Status> {
        request.metadata_mut().insert(AUTHORIZATION.as_str(), self.0.clone());
        Ok(request)
    }
}

fn refusal(request: &Request) -> Response {
    const WHY: &str = "the token is missing, or not the cluster's own";
    if request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
        Status::unauthenticated(WHY).into_http()
    } else {
        (StatusCode::UNAUTHORIZED, WHY).into_response()
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| Error::invalid(format!("cannot read {}: {error}", path.display())))
}

fn tls_error(error: &dyn std::error::Error) -> Error {
    let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
    Error::invalid(format!("cannot set up TLS: {cause}")).with_hint("certificates and keys must be in PEM form")
}
