//! A coordinator's HTTP API and console.
//!
//! Each module has a group of routes, and says which role each needs. Clients send SQL, never job graphs: scripts are
//! planned here.

mod access;
mod audit;
mod catalog;
mod connectors;
mod console;
mod cross_site;
mod doctor;
mod editing;
mod guard;
mod jobs;
mod lineage;
mod logs;
mod metrics;
mod notebooks;
mod planner;
mod previews;
mod queries;
mod refusal;
mod routes;
mod scripts;
mod term;
mod versions;

use std::path::PathBuf;
use std::sync::Arc;

use axum::routing::get;
use axum::{Extension, Router};
use freshet_coordinator::Office;
use freshet_data::Result;
use freshet_net::{Access, Storage};
use tokio::net::TcpListener;

use self::routes::Routes;
use self::term::{Term, Terms};

pub struct Service {
    pub storage: Storage,
    /// A second store, to which the leader copies all that a cluster needs.
    pub mirror: Option<Storage>,
    pub access: Access,
    pub listener: TcpListener,
    /// An address that no other coordinator on this storage can have at the same time, if it has one.
    pub address: Option<String>,
    /// Files and folders that planning a script must never read.
    pub denied: Vec<PathBuf>,
}

/// What every request can reach, as an `Extension<Arc<Server>>`, whether or not this coordinator leads.
struct Server {
    storage: Storage,
    access: Access,
    office: Office,
    denied: Vec<PathBuf>,
    terms: Terms,
    stored_tokens: access::Rereader,
}

/// Serves the port, and stands by or leads, until `shutdown` resolves.
pub async fn serve(service: Service, shutdown: impl Future<Output = ()>) -> Result<()> {
    let Service { storage, mirror, access, listener, address, denied } = service;
    let server = Arc::new(Server {
        storage,
        access,
        office: Office::default(),
        denied,
        terms: Terms::default(),
        stored_tokens: Default::default(),
    });
    let http =
        api().into_router().merge(metrics::for_prometheus()).merge(open_routes()).layer(Extension(server.clone()));
    let http = http.layer(axum::middleware::map_response(cross_site::add_headers));
    tokio::select! {
        served = server.access.serve(listener, server.office.routes(), http) => served,
        held = server.office.hold(&server.storage, mirror.as_ref(), address, shutdown) => held,
        never = server.follow_terms() => never,
    }
}

fn api() -> Routes {
    let groups = [
        access::routes(),
        audit::routes(),
        connectors::routes(),
        editing::routes(),
        catalog::routes(),
        doctor::routes(),
        jobs::routes(),
        lineage::routes(),
        logs::routes(),
        metrics::routes(),
        notebooks::routes(),
        previews::routes(),
        queries::routes(),
        scripts::routes(),
        versions::routes(),
    ];
    groups.into_iter().fold(Routes::new(), Routes::merge)
}

/// What needs no token.
fn open_routes() -> Router {
    console::routes().route("/healthz", get(async || "ok\n")).route("/readyz", get(async |_: Term| "leader\n"))
}
