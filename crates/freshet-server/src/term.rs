//! What the API knows while this coordinator leads. It is read from the storage when a term starts, and ends with it.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use freshet_coordinator::{JobHandle, Leader};
use freshet_data::{Error, Result};
use parking_lot::Mutex;

use crate::Server;
use crate::access::Grants;
use crate::audit::Audit;
use crate::catalog::Listed;
use crate::doctor::{self, Doctor};
use crate::lineage::Lineages;
use crate::notebooks::Notebooks;
use crate::planner::Planner;
use crate::refusal::Refusal;

const REOPEN_PAUSE: Duration = Duration::from_secs(1);

/// As a handler's argument, it makes a standby answer 503.
#[derive(Clone)]
pub struct Term(Arc<State>);

pub struct State {
    pub leader: Arc<Leader>,
    pub planner: Planner,
    pub listed: Listed,
    pub lineages: Lineages,
    pub grants: Grants,
    pub audit: Audit,
    pub notebooks: Notebooks,
    pub doctor: Doctor,
}

impl Term {
    /// It is tried again if it fails, so it starts nothing.
    async fn open(server: &Server, leader: Arc<Leader>) -> Result<Self> {
        let planner = Planner::open(leader.clone(), server.denied.clone()).await?;
        let (listed, lineages) = Default::default();
        let (grants, audit, doctor) =
            tokio::try_join!(Grants::open(&leader), Audit::open(&leader), Doctor::open(&leader))?;
        Ok(Self(Arc::new(State {
            grants,
            audit,
            doctor,
            leader,
            planner,
            listed,
            lineages,
            notebooks: Notebooks::default(),
        })))
    }

    pub fn job(&self, name: &str) -> Result<JobHandle, Refusal> {
        self.leader.job(name).map_err(Refusal::not_found)
    }
}

impl Deref for Term {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

/// The present term, or why it cannot be opened.
#[derive(Default)]
pub struct Terms(Mutex<Option<Result<Term>>>);

impl Server {
    pub fn term(&self) -> Result<Term> {
        let leader = self.office.leader()?;
        match &*self.terms.0.lock() {
            Some(Ok(term)) if term.leader.term == leader.term => Ok(term.clone()),
            Some(Err(error)) => Err(error.clone()),
            _ => Err(Error::unavailable("this coordinator is about to lead")),
        }
    }

    pub async fn follow_terms(&self) -> ! {
        let mut leaders = self.office.terms();
        loop {
            *self.terms.0.lock() = None;
            let leader = leaders.borrow_and_update().clone();
            tokio::select! {
                _ = leaders.changed() => {}
                never = self.enter(leader) => match never {},
            }
        }
    }

    /// Jobs run on while a document cannot be read. Only the API waits for it to be mended.
    async fn enter(&self, leader: Option<Arc<Leader>>) -> ! {
        let Some(leader) = leader else { std::future::pending::<!>().await };
        loop {
            let term = Term::open(self, leader.clone()).await;
            let is_new = self.terms.0.lock().replace(term.clone()).is_none();
            match term {
                Ok(term) => {
                    doctor::start(&term);
                    std::future::pending::<!>().await;
                }
                Err(error) if is_new => tracing::error!("cannot serve the API: {error}"),
                Err(_) => {}
            }
            tokio::time::sleep(REOPEN_PAUSE).await;
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Term {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        Ok(parts.extensions.get::<Arc<Server>>().expect("the router adds it").term()?)
    }
}
