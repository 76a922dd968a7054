//! A task's part in a checkpoint.
//!
//! The task's thread only flushes, passes the barrier on, has its sinks prepare and copies out what is dirty. The upload
//! goes on beside it, and ends in an acknowledgement, or in a refusal if the store is out of reach.

use std::time::Instant;

use freshet_data::{Error, ErrorKind, Result};
use freshet_plan::proto::worker_event::Kind;
use freshet_plan::proto::{Ack, Barrier, Decline, NodeState};
use futures::future::try_join_all;

use super::Task;
use crate::channel::Marker;
use crate::commits::Positions;

impl Task<'_> {
    pub(super) fn checkpoint(&mut self, barrier: Barrier) -> Result<()> {
        // Rows that are held back precede this barrier. If it overtook them, the checkpoint would hold source
        // positions past rows that no state contains, and a restore would lose them.
        self.flush(false)?;
        self.head.each(&mut |stage| stage.mark(Marker::Barrier(barrier)))?;
        self.stopped |= barrier.stop;
        if barrier.stop {
            self.measure(Instant::now())?;
        }
        match &self.state {
            Some((_, state)) if barrier.stop => state.hand_over(),
            Some((_, state)) if barrier.fold => state.close_journal(),
            _ => {}
        }

        let (run, task, checkpoint) = (self.run.clone(), self.handle.id, barrier.checkpoint);
        let chain = &run.graph.chains[self.handle.task.chain].nodes;
        let (mut nodes, mut pending) = (vec![NodeState::default(); chain.len()], Vec::new());
        self.head.each(&mut |stage| {
            let place = stage.probe.place;
            (nodes[place].watermark, nodes[place].output_watermark) = (stage.watermark, stage.output_watermark);
            nodes[place].late_rows = stage.counters.late_rows;
            nodes[place].stray_retractions = stage.counters.stray_retractions;
            let prepared = stage.with_writer(|writer| {
                if barrier.stop || barrier.fold {
                    writer.release();
                }
                nodes[place].gauges = writer.gauges();
                writer.prepare(checkpoint)
            })?;
            if let Some(prepared) = prepared {
                pending.push((place, run.commits.prepared(task, stage.node, checkpoint, prepared)));
            }
            Ok(())
        })?;
        self.input.save(&mut nodes[0]);
        if let Some((source, splits)) = self.input.positions().filter(|_| !run.graph.settings.preview) {
            run.commits.reached(Positions { task, checkpoint, source, splits });
        }
        let prefix = format!("state/{}-{checkpoint}-", run.id.number);
        let upload =
            self.state.as_ref().map(|(alive, state)| state.snapshot(&prefix).map(|up| (alive.subscribe(), up)));
        let upload = upload.transpose()?;
        self.run.runtime.spawn(self.run.clone().failing_on_panic(async move {
            let uploaded = async {
                for (place, pending) in &pending {
                    nodes[*place].committables = run.commits.upload(pending, &prefix).await?;
                }
                let Some((mut alive, upload)) = upload else { return Ok(None) };
                // An empty reason says that the task has ended, and abandoned its upload.
                tokio::select! {
                    biased;
                    uploaded = upload => uploaded.map(Some).map_err(|error| match alive.has_changed() {
                        Ok(_) => error,
                        Err(_) => Error::unavailable(""),
                    }),
                    _ = alive.changed() => Err(Error::unavailable("")),
                }
            };
            let persisted =
                try_join_all(Vec::from_iter(pending.iter().map(|(_, pending)| run.commits.persist(pending))));
            match tokio::join!(uploaded, persisted) {
                (Ok(snapshot), Ok(_)) => run.report(Kind::Ack(Ack { checkpoint, task, nodes, snapshot })),
                (Err(error), Ok(_)) if error.kind() == ErrorKind::Unavailable => {
                    run.report(Kind::Decline(Decline { checkpoint, reason: error.to_string() }));
                }
                (_, Err(error)) | (Err(error), _) => run.fail(&error),
            }
        }));
        Ok(())
    }
}
