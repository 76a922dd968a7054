use freshet_connectors::PathPolicy;
use freshet_data::{ErrorKind, Field, Scalar, TypeKind, column};
use freshet_expr::{Environment, Expr};
use freshet_net::decode_error;
use freshet_plan::proto::{Checkpoint, Deploy, ListSplits, NodeState};
use freshet_plan::{Chain, Exchange, Fingerprint, Input, JobSettings, Node, Sink};
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::*;

/// `SELECT value`
fn select(value: i64) -> String {
    let ty = TypeKind::BigInt.not_null();
    let schema = vec![Field::new("n", ty.clone())];
    let node = |id, operator, inputs| Node {
        fingerprint: Fingerprint(id),
        operator,
        inputs,
        schema: schema.clone(),
        updating: false,
        has_no_strays: true,
        upsert_keys: Vec::new(),
        heritage: Default::default(),
    };
    let values = node(0, Operator::Values(vec![vec![Expr::literal(Scalar::Int(value), ty)]]), Vec::new());
    let sink = node(1, Operator::Sink(Sink::Client), vec![Input { node: 0, exchange: Exchange::Chained, ttl: None }]);
    let chains = vec![Chain { nodes: vec![0, 1], single: true, parallelism: None }];
    JobGraph { settings: settings(4096), nodes: vec![values, sink], chains, unshared: None }.to_json().unwrap()
}

pub(crate) fn settings(batch_rows: usize) -> JobSettings {
    JobSettings {
        name: None,
        batch: false,
        parallelism: None,
        worker_labels: Default::default(),
        checkpoint_interval: Duration::from_secs(1),
        retained_checkpoints: 1,
        watermark_interval: Duration::from_millis(200),
        batch_rows,
        environment: Environment::default(),
        placements: Default::default(),
        preview: false,
    }
}

#[tokio::test]
async fn a_panic_in_a_task_fails_only_its_job() {
    let dir = tempfile::tempdir().unwrap();
    let results: Results = Arc::new(|batch| {
        assert!(column::ints(batch.column(0)).value(0) != 13, "unlucky");
        Ok(())
    });
    let registry = Registry::new(PathPolicy::unrestricted());
    let worker = Arc::new(Worker::new(WorkerConfig {
        registry,
        memory: 1 << 24,
        dir: dir.path().into(),
        results: Some(results),
    }));
    let ((commands, received), (reports, mut events)) = (unbounded_channel(), unbounded_channel());
    let storage = Storage::local(dir.path(), false).unwrap();
    tokio::spawn(worker.clone().obey(storage, UnboundedReceiverStream::new(received), reports));

    let mut outcome = async |value: i64| {
        let (graph, run) = (select(value), Some(RunId { job: value.to_string(), number: 1 }));
        let request = ListSplits { parallelism: 1, nodes: vec![0], ..ListSplits::default() };
        let planned = JobGraph::from_json(&graph).unwrap();
        let mut nodes = vec![NodeState::default(); planned.nodes.len()];
        worker.list_splits(&planned, &request, &mut nodes).unwrap();
        let checkpoint = Some(Checkpoint { nodes, ..Checkpoint::default() });
        let deploy = Deploy { graph, slots: vec![0], checkpoint, ..Deploy::default() };
        commands.send(WorkerCommand { run, kind: Some(Command::Deploy(deploy)) }).unwrap();
        loop {
            match events.recv().await.unwrap().kind.unwrap() {
                Event::Ended(_) => return Ok(()),
                Event::Failed(error) => return Err(decode_error(&error)),
                _ => {}
            }
        }
    };
    let error = outcome(13).await.unwrap_err();
    assert_eq!((error.kind(), error.message()), (ErrorKind::Internal, "a task panicked: unlucky"));
    assert_eq!(outcome(7).await, Ok(()));
}
