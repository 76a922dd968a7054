//! Accepts a port's connections. A caller that says nothing, or a shortage of file descriptors, holds up no other.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::Extensions;
use futures::{Stream, StreamExt, stream};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo};

/// For a caller's first byte, or its handshake.
const GREETING_TIME: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

/// Offers HTTP/1.1 as well as HTTP/2, which is all that tonic's own would.
pub fn acceptor(chain: &[u8], key: &[u8]) -> Result<TlsAcceptor, Box<dyn std::error::Error>> {
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?;
    let provider = CryptoProvider::get_default().ok_or("no provider of cryptography is installed")?;
    let mut config = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_slice(key)?)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

/// The connections that `greet` gets through in time.
pub fn connections<T, F: Future<Output = std::io::Result<T>>>(
    listener: TcpListener,
    greet: impl Fn(TcpStream) -> F,
) -> impl Stream<Item = std::io::Result<T>> {
    let accepted = stream::unfold(listener, |listener| async { Some((accept(&listener).await, listener)) });
    let greeted = accepted.map(move |stream| timeout(GREETING_TIME, greet(stream))).buffer_unordered(usize::MAX);
    greeted.filter_map(|greeted| std::future::ready(greeted.ok().filter(Result::is_ok)))
}

async fn accept(listener: &TcpListener) -> TcpStream {
    let mut has_failed = false;
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                // It only fails on a connection that is gone.
                drop(stream.set_nodelay(true));
                return stream;
            }
            Err(error) if !std::mem::replace(&mut has_failed, true) => {
                tracing::warn!("cannot accept a connection: {error}; trying again until it works");
            }
            Err(_) => sleep(PAUSE).await,
        }
    }
}

/// Where the request with these extensions came from.
pub fn caller_address(extensions: &Extensions) -> Option<IpAddr> {
    let secured = || extensions.get().map(TlsConnectInfo::<TcpConnectInfo>::get_ref);
    Some(extensions.get::<TcpConnectInfo>().or_else(secured)?.remote_addr()?.ip().to_canonical())
}
