//! `freshet coordinator` and `freshet worker`. Each runs until Ctrl-C or SIGTERM, and then hands its work over.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use freshet_connectors::secrets_folder;
use freshet_data::{Error, Result};
use freshet_net::{Access, Storage, Tls};
use freshet_worker::WorkDir;
use tokio::net::TcpListener;

use super::ClusterArgs;
use super::client::TOKEN_VARIABLE;
use crate::diagnostic::note;
use crate::interrupt::Interrupt;
use crate::local::Memory;
use crate::runner::cores;

/// In the home folder.
const TOKEN_FILE: &str = ".local/state/freshet/token";
const HOME_CREDENTIALS: [&str; 4] = [TOKEN_FILE, ".aws", ".azure", ".config/gcloud"];
/// The process's environment can be read there, and containers' secrets.
const SYSTEM_CREDENTIALS: [&str; 3] = ["/proc", "/run/secrets", "/var/run/secrets"];
/// Variables that name a file of credentials for the cluster's storage.
const CREDENTIAL_VARIABLES: [&str; 9] = [
    "AWS_CONFIG_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_FEDERATED_TOKEN_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT_PATH",
    "SERVICE_ACCOUNT",
];

#[derive(clap::Args)]
struct PortArgs {
    /// The address of its one port
    #[arg(long, value_name = "HOST:PORT")]
    listen: String,
    /// Where others reach that port, if not at the address that it listens on
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// Serve TLS with the certificate chain in this PEM file
    #[arg(long, env = "FRESHET_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in a PEM file
    #[arg(long, env = "FRESHET_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl PortArgs {
    fn identity(&self) -> Option<(PathBuf, PathBuf)> {
        self.tls_cert.clone().zip(self.tls_key.clone())
    }

    /// The files and folders in which this process, or its user, keeps secrets.
    fn credentials(&self) -> Vec<PathBuf> {
        let home = std::env::home_dir().into_iter().flat_map(|home| HOME_CREDENTIALS.map(|file| home.join(file)));
        let named = CREDENTIAL_VARIABLES.into_iter().filter_map(std::env::var_os).filter(|file| !file.is_empty());
        let own = self.tls_key.iter().cloned().chain(secrets_folder());
        home.chain(named.map(PathBuf::from)).chain(SYSTEM_CREDENTIALS.map(PathBuf::from)).chain(own).collect()
    }

    async fn bind(&self) -> Result<(TcpListener, SocketAddr)> {
        let refused = |error: io::Error| {
            let message = format!("cannot listen on {}: {error}", self.listen);
            if error.kind() == io::ErrorKind::InvalidInput { Error::invalid(message) } else { Error::failed(message) }
        };
        let listener = TcpListener::bind(&self.listen).await.map_err(refused)?;
        let address = listener.local_addr().map_err(refused)?;
        tracing::info!("listening on {address}");
        Ok((listener, address))
    }

    /// A host's name is kept, since a certificate is more likely to carry it than an IP address.
    fn advertised(&self, bound: SocketAddr) -> String {
        let host = self.listen.rsplit_once(':').map_or("", |(host, _)| host);
        self.advertise.clone().unwrap_or_else(|| format!("{host}:{}", bound.port()))
    }
}

#[derive(clap::Args)]
pub struct CoordinatorArgs {
    /// Where the cluster keeps everything: an s3://, gs:// or az:// URL, or a folder that all its processes share
    #[arg(long, value_name = "URL")]
    storage: String,
    /// A second store to which checkpoints and all else are copied, for a cluster at another site to restore from
    #[arg(long, value_name = "URL")]
    mirror: Option<String>,
    #[command(flatten)]
    port: PortArgs,
}

pub async fn coordinator(args: CoordinatorArgs) -> Result<()> {
    let (storage, interrupt) = (Storage::open(&args.storage)?, Interrupt::listen()?);
    let mirror = args.mirror.as_deref().map(Storage::open_distant).transpose()?;
    if mirror.as_ref().is_some_and(|mirror| mirror.contains(&storage) || storage.contains(mirror)) {
        return Err(Error::invalid("the mirror and the storage must be apart, with neither inside the other"));
    }
    let token = std::env::var(TOKEN_VARIABLE).ok().filter(|token| !token.is_empty()).map_or_else(stored_token, Ok)?;
    freshet_plan::secret::remember(&token);
    let access = Access::new(&token, &Tls { identity: args.port.identity(), ..Tls::default() })?;
    let (listener, bound) = args.port.bind().await?;
    let address = (args.port.advertise.is_some() || !bound.ip().is_unspecified()).then(|| args.port.advertised(bound));
    let service =
        freshet_server::Service { storage, mirror, access, listener, address, denied: args.port.credentials() };
    freshet_server::serve(service, interrupt.requested()).await
}

/// The token in the user's token file, which is made if there is none.
fn stored_token() -> Result<String> {
    let file = std::env::home_dir().unwrap_or_default().join(TOKEN_FILE);
    let token = create_token(&file).and_then(|()| fs::read_to_string(&file)).map_err(|error| {
        Error::failed(format!("cannot keep a token in {}: {error}", file.display()))
            .with_hint("set FRESHET_TOKEN to a long secret")
    })?;
    note(format!("The cluster's token is in {}. Give it to workers and clients as FRESHET_TOKEN.", file.display()));
    Ok(token.trim().to_owned())
}

fn create_token(file: &Path) -> io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    fs::create_dir_all(folder)?;
    let mut secret = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut secret)?;
    // Only its owner can read a temporary file, and it gets its name only when it is whole.
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{:032x}", u128::from_le_bytes(secret))?;
    match draft.persist_noclobber(file) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}

#[derive(clap::Args)]
pub struct WorkerArgs {
    #[command(flatten)]
    port: PortArgs,
    /// How many parallel slices of jobs it runs [default: the number of cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    slots: Option<u32>,
    /// A label that jobs can require
    #[arg(long, env = "FRESHET_LABELS", value_name = "KEY=VALUE")]
    label: Vec<String>,
    #[command(flatten)]
    memory: Memory,
    /// Where state that does not fit in memory goes [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A local folder that jobs may read and write; there is none by default
    #[arg(long, value_name = "DIR")]
    allow_path: Vec<PathBuf>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn worker(args: WorkerArgs) -> Result<()> {
    let (access, interrupt) = (args.cluster.access(args.port.identity())?, Interrupt::listen()?);
    let (listener, bound) = args.port.bind().await?;
    let dir = WorkDir::create(&args.data_dir.unwrap_or_else(std::env::temp_dir))?;
    let service = freshet_worker::Service {
        memory: usize::try_from(args.memory.apply()).unwrap_or(usize::MAX),
        dir: dir.path().to_owned(),
        allowed: args.allow_path,
        denied: [args.port.credentials(), vec![dir.path().to_owned()]].concat(),
        access,
        listener,
        address: args.port.advertised(bound),
        coordinators: args.cluster.coordinators(),
        labels: super::labels(&args.label)?,
        slots: args.slots.unwrap_or_else(cores),
    };
    freshet_worker::serve(service, interrupt.requested()).await
}
