//! Lets a job's operators call its WebAssembly functions. A module is fetched from the storage when it is first called.

use std::sync::{Arc, mpsc};

use freshet_data::Error;
use freshet_expr::{Link, Module};
use freshet_net::Storage;
use freshet_plan::{AggregateFunction, JobGraph};
use freshet_state::MemoryBudget;
use freshet_wasm::WasmHost;
use tokio::runtime::Handle;

/// Their memory comes out of `budget`.
pub fn link_functions(mut graph: JobGraph, storage: &Storage, budget: MemoryBudget) -> JobGraph {
    let (storage, runtime) = (storage.clone(), Handle::current());
    // A connector may call a function from a runtime of its own, where `block_on` would panic.
    let fetch = move |id: &str| {
        let (storage, id, (reply, fetched)) = (storage.clone(), id.to_owned(), mpsc::channel());
        runtime.spawn(async move { drop(reply.send(storage.get_module(&id).await)) });
        let code = fetched.recv().map_err(|_| Error::unavailable("the worker is stopping"))??;
        Ok(Module::new(code.into()))
    };
    let sandbox = &mut graph.settings.environment.sandbox;
    sandbox.host =
        Link(Some(Arc::new(WasmHost::new(sandbox, fetch, move |before, after| budget.resize_function(before, after)))));
    for call in graph.nodes.iter_mut().flat_map(|node| node.operator.aggregate_calls()) {
        if let AggregateFunction::User(function) = &mut call.function {
            function.host = sandbox.host.clone();
        }
    }
    graph
}
