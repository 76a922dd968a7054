//! Whether this coordinator leads, and the gRPC service that hands workers to the leader.

use std::sync::Arc;
use std::time::Instant;

use freshet_data::{Error, Result};
use freshet_net::{MAX_MESSAGE, to_status};
use freshet_plan::proto::control_server::{Control, ControlServer};
use freshet_plan::proto::worker_event::Kind as Event;
use freshet_plan::proto::{WorkerCommand, WorkerEvent};
use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use crate::leader::Leader;
use crate::lease::EXPIRY;

#[derive(Clone, Default)]
pub struct Office {
    occupant: watch::Sender<Option<Arc<Leader>>>,
    renewed: Arc<Mutex<Option<Instant>>>,
}

impl Office {
    pub fn routes(&self) -> Routes {
        Routes::new(ControlServer::new(self.clone()).max_decoding_message_size(MAX_MESSAGE))
    }

    /// Changes when a term begins or ends.
    pub fn terms(&self) -> watch::Receiver<Option<Arc<Leader>>> {
        self.occupant.subscribe()
    }

    /// Deposes the leader that it had.
    pub(crate) fn install(&self, leader: Option<Arc<Leader>>) {
        self.occupant.send_replace(leader).inspect(|old| old.depose());
    }

    pub(crate) fn note_renewal(&self) {
        *self.renewed.lock() = Some(Instant::now());
    }

    fn occupant(&self) -> Result<Arc<Leader>> {
        self.occupant.borrow().clone().ok_or_else(|| Error::unavailable("this coordinator is not the leader"))
    }

    /// The leader, as far as clients should believe it. One that has lost both the store and its workers has very
    /// likely been replaced.
    pub fn leader(&self) -> Result<Arc<Leader>> {
        let leader = self.occupant()?;
        let lapsed = self.renewed.lock().is_none_or(|renewed| renewed.elapsed() > EXPIRY);
        if lapsed && leader.cluster.workers().is_empty() {
            return Err(Error::unavailable("this coordinator cannot renew its lease in the storage"));
        }
        Ok(leader)
    }
}

#[tonic::async_trait]
impl Control for Office {
    type AttendStream = BoxStream<'static, Result<WorkerCommand, Status>>;

    async fn attend(&self, request: Request<Streaming<WorkerEvent>>) -> Result<Response<Self::AttendStream>, Status> {
        let (leader, caller) = (self.occupant().map_err(to_status)?, request.remote_addr());
        let mut events = request.into_inner();
        let Some(Event::Join(join)) = events.message().await?.and_then(|event| event.kind) else {
            return Err(Status::invalid_argument("a worker's first event must be to join"));
        };
        let commands = leader.welcome(join, caller.map(|caller| caller.ip()), events).map_err(to_status)?;
        Ok(Response::new(UnboundedReceiverStream::new(commands).map(Ok).boxed()))
    }
}
