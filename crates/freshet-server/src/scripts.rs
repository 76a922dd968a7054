//! What comes before a script is run: its plan, and its WebAssembly modules.

use axum::Json;
use axum::body::Bytes;
use freshet_api::{JobPlan, Script, ScriptPlan, StoredModule};
use freshet_data::Error;
use freshet_expr::Module;
use freshet_plan::JobGraph;
use freshet_wasm::MAX_MODULE_BYTES;
use utoipa_axum::routes;

use crate::planner::{Care, Planned};
use crate::refusal::Answer;
use crate::routes::Routes;
use crate::term::Term;

pub fn routes() -> Routes {
    Routes::new().developer(routes!(plan_script)).developer(routes!(store_module))
}

/// Plans a script, and runs nothing.
#[utoipa::path(post, path = "/plans", tag = "sql", request_body = Script, responses((status = OK, body = ScriptPlan)))]
async fn plan_script(term: Term, Json(script): Json<Script>) -> Answer<ScriptPlan> {
    let Planned { graphs, shown, warnings, .. } = term.planner.plan(script, Care::Strict).await?;
    let describe = |graph: &JobGraph| JobPlan {
        name: graph.settings.name.clone(),
        has_result: graph.has_result(),
        plan: freshet_sql::explain(graph),
    };
    Ok(Json(ScriptPlan { shown, jobs: graphs.iter().map(describe).collect(), warnings }))
}

/// Keeps a WebAssembly module for the scripts that will name it.
#[utoipa::path(
    post, path = "/modules", tag = "sql",
    request_body(content = Vec<u8>, content_type = "application/wasm"),
    responses((status = OK, body = StoredModule)),
)]
async fn store_module(term: Term, code: Bytes) -> Answer<StoredModule> {
    if code.len() > MAX_MODULE_BYTES {
        return Err(
            Error::invalid(format!("the module is larger than the limit of {} MiB", MAX_MODULE_BYTES >> 20)).into()
        );
    }
    let Module { id, code } = Module::new(code[..].into());
    term.leader.storage.put_module(&id, &code).await?;
    Ok(Json(StoredModule { id }))
}
