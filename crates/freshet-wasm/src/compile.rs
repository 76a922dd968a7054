//! The process's one engine, and the modules that it has compiled.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use freshet_data::{Error, Result};
use freshet_expr::Module;
use parking_lot::Mutex;
use wasmtime::{Config, Engine, ExternType, ValType};

pub const MAX_MODULE_BYTES: usize = 16 << 20;

/// How often running code is asked whether its time is up.
pub(crate) const TICK: Duration = Duration::from_millis(50);

pub(crate) const MEMORY: &str = "memory";
pub(crate) const RESERVE: &str = "freshet_reserve";
pub(crate) const MESSAGE: &str = "freshet_message";

/// Beyond this many, the module that was asked for longest ago is forgotten. Its instances live on.
const MOST_KEPT: usize = 64;

static ENGINE: LazyLock<Result<Engine>> = LazyLock::new(|| {
    let cannot_start = |why: String| Error::internal(format!("cannot start the WebAssembly engine: {why}"));
    let mut config = Config::new();
    config.epoch_interruption(true).wasm_backtrace_max_frames(NonZero::new(1));
    // A retraction may be worked out on another kind of processor than its row was.
    config.cranelift_nan_canonicalization(true).relaxed_simd_deterministic(true);
    // Registered unwind tables are searched under a lock, on which a profile's signal handler could hang its thread.
    config.native_unwind_info(false);
    config.wasm_memory64(false).wasm_multi_memory(false);
    let engine = Engine::new(&config).map_err(|error| cannot_start(error.to_string()))?;
    let ticking = engine.clone();
    let clock = std::thread::Builder::new().name("wasm-clock".into()).spawn(move || {
        loop {
            std::thread::sleep(TICK);
            ticking.increment_epoch();
        }
    });
    clock.map(|_| engine).map_err(|error| cannot_start(error.to_string()))
});

/// Locked while its module is fetched and compiled, so that tasks which start together do that once.
type Entry = Arc<Mutex<Option<wasmtime::Module>>>;

static COMPILED: Mutex<VecDeque<(String, Entry)>> = Mutex::new(VecDeque::new());

/// `fetch` is called only if this process does not have the module.
pub(crate) fn compiled(id: &str, fetch: impl FnOnce() -> Result<Module>) -> Result<wasmtime::Module> {
    let entry = {
        let mut all = COMPILED.lock();
        let known = all.iter().position(|(other, _)| other == id).and_then(|place| all.remove(place));
        let (id, entry) = known.unwrap_or_else(|| (id.into(), Entry::default()));
        all.push_front((id, entry.clone()));
        all.truncate(MOST_KEPT);
        entry
    };
    let mut entry = entry.lock();
    if let Some(module) = &*entry {
        return Ok(module.clone());
    }
    let module = fetch()?;
    if module.id != id {
        return Err(Error::failed(format!("the stored module {id} is damaged")).with_hint("submit the script again"));
    }
    Ok(entry.insert(compile(&module.code)?).clone())
}

fn compile(code: &[u8]) -> Result<wasmtime::Module> {
    if !code.starts_with(b"\0asm") {
        return Err(Error::invalid("it is not a WebAssembly module").with_hint("compile it for the target wasm32"));
    }
    let module = wasmtime::Module::from_binary(ENGINE.as_ref().map_err(Clone::clone)?, code)
        .map_err(|error| Error::invalid(format!("it is not a valid WebAssembly module: {error:#}")))?;
    if let Some(import) = module.imports().next() {
        return Err(Error::invalid(format!("it imports {}.{}", import.module(), import.name())).with_hint(
            "a function has no files, network or clock: build it without WASI and without any other import",
        ));
    }
    Ok(module)
}

/// Checks that the module can be run, and that it has these functions. Runs none of its code.
pub fn check(module: &Module, exports: &[String]) -> Result<()> {
    let compiled = compiled(&module.id, || Ok(module.clone()))?;
    let parameters = |name: &str| {
        let ExternType::Func(function) = compiled.get_export(name)? else { return None };
        let all_words = function.params().chain(function.results()).all(|ty| matches!(ty, ValType::I32));
        (all_words && function.results().len() == 1).then(|| function.params().len())
    };
    let hint = "build it with the helper header, examples/functions/freshet.h";
    if !matches!(compiled.get_export(MEMORY), Some(ExternType::Memory(_))) || parameters(RESERVE) != Some(1) {
        return Err(Error::invalid(format!("it must export \"{MEMORY}\" and \"{RESERVE}\"")).with_hint(hint));
    }
    match exports.iter().find(|export| parameters(export) != Some(3)) {
        None => Ok(()),
        Some(export) if compiled.get_export(export).is_some() => {
            Err(Error::invalid(format!("its export \"{export}\" does not take and give columns")).with_hint(hint))
        }
        Some(export) => Err(Error::invalid(format!("it does not export \"{export}\""))
            .suggest(export, compiled.exports().map(|export| export.name()))),
    }
}
