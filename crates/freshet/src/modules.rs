//! The WebAssembly modules that a script names: read here, and sent to a cluster ahead of the script.

use std::collections::BTreeMap;
use std::fs::File;

use axum::http::Method;
use freshet_api::StoredModule;
use freshet_data::Result;
use freshet_expr::Module;
use freshet_wasm::MAX_MODULE_BYTES;

use crate::cluster::{Client, Content};
use crate::diagnostic::Failure;
use crate::input;
use crate::script::{Script, Settings};

pub fn read(path: &str, exports: &[String]) -> Result<Module> {
    let module = Module::new(code(path)?.into());
    freshet_wasm::check(&module, exports).map(|()| module)
}

fn code(path: &str) -> Result<Vec<u8>> {
    input::whole(File::open(path), MAX_MODULE_BYTES, "build it without debugging information")
}

/// Returns each file's id in the cluster.
pub async fn upload(
    client: &Client,
    script: &Script,
    settings: &Settings,
) -> Result<BTreeMap<String, String>, Failure> {
    let (mut ids, parameters) = (BTreeMap::new(), settings.parameters()?);
    for statement in &script.statements {
        let Some((file, span)) = statement.module_file(&parameters).filter(|(file, _)| !ids.contains_key(file)) else {
            continue;
        };
        let code = code(&file)
            .map_err(|error| script.show(error.context(format!("cannot use \"{file}\"")).at(span), statement))?;
        let content = Content(Some(("application/wasm", code.into())));
        let StoredModule { id } = client.call(Method::POST, ["modules"].into(), content).await?;
        ids.insert(file, id);
    }
    Ok(ids)
}
