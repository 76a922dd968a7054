//! One instance of a module, and its limits.
//!
//! Whether a job fails must not depend on how its rows happen to be batched. So a call that runs out of memory or time is
//! made again on a new instance with fewer rows, until one row alone is too much.

use std::sync::Arc;
use std::time::Duration;

use freshet_data::{Column, Error, ErrorKind, Result, SqlType, column};
use freshet_expr::{Guest, Host, Module, Sandbox, UserFunction};
use wasmtime::{Instance, Memory, ResourceLimiter, Store, Trap, WasmBacktrace};

use crate::compile::{MEMORY, MESSAGE, RESERVE, TICK, compiled};
use crate::{arguments, results};

/// Tables hold a module's function pointers.
const MOST_TABLE_ELEMENTS: usize = 1 << 20;
const MOST_MESSAGE_BYTES: usize = 500;

type Fetch = dyn Fn(&str) -> Result<Module> + Send + Sync;
type Resize = dyn Fn(usize, usize) -> bool + Send + Sync;

/// Runs one job's functions.
#[derive(Clone)]
pub struct WasmHost {
    fetch: Arc<Fetch>,
    resize: Arc<Resize>,
    timeout: Duration,
    memory: usize,
}

impl WasmHost {
    /// `fetch` gives the module with an id, and may block. `resize` is asked before an instance's memory goes from one
    /// size to another.
    pub fn new(
        limits: &Sandbox,
        fetch: impl Fn(&str) -> Result<Module> + Send + Sync + 'static,
        resize: impl Fn(usize, usize) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { fetch: Arc::new(fetch), resize: Arc::new(resize), timeout: limits.timeout, memory: limits.memory }
    }
}

impl Host for WasmHost {
    fn guest(&self, function: &UserFunction) -> Box<dyn Guest> {
        Box::new(WasmGuest { host: self.clone(), function: function.clone(), running: None, most_rows: usize::MAX })
    }
}

struct WasmGuest {
    host: WasmHost,
    function: UserFunction,
    running: Option<Running>,
    most_rows: usize,
}

struct Running {
    store: Store<Limits>,
    instance: Instance,
    memory: Memory,
}

struct Limits {
    memory: usize,
    resize: Arc<Resize>,
    taken: usize,
    /// Set once the guest has been refused more.
    exceeded: Option<Limit>,
}

#[derive(Clone, Copy)]
enum Limit {
    Instance,
    Worker,
}

enum Failure {
    Memory(Limit),
    Time,
    Other(Error),
}

impl Guest for WasmGuest {
    fn call(&mut self, export: &str, args: &[Column], rows: usize, result: &SqlType) -> Result<Column> {
        let (mut parts, mut done) = (Vec::new(), 0);
        while done < rows {
            let len = self.most_rows.min(rows - done);
            let part: Vec<_> = args.iter().map(|arg| arg.slice(done, len)).collect();
            match self.attempt(export, &part, len, result) {
                Ok(part) => {
                    parts.push([part]);
                    done += len;
                }
                // An endless loop costs the whole timeout at each attempt, so there is only one more.
                Err(Failure::Time) if len > 1 => self.most_rows = 1,
                Err(Failure::Memory(_)) if len > 1 => self.most_rows = len / 2,
                Err(failure) => return Err(self.describe(failure)),
            }
        }
        match &parts[..] {
            [] => Ok(column::nulls(&result.layout(), 0)),
            [[only]] => Ok(only.clone()),
            _ => column::concat_all(&parts).map(|mut columns| columns.remove(0)).map_err(|_| {
                self.describe(Failure::Other(Error::failed("its results for one batch of rows take more than 2 GiB")))
            }),
        }
    }
}

impl WasmGuest {
    /// A failed instance is dropped, since its memory may be in any state.
    fn attempt(&mut self, export: &str, args: &[Column], rows: usize, result: &SqlType) -> Result<Column, Failure> {
        let mut running = self.running.take().map_or_else(|| self.start(), Ok)?;
        running.store.set_epoch_deadline(self.ticks());
        running.store.data_mut().exceeded = None;
        let column = running.call(export, args, rows, result)?;
        self.running = Some(running);
        Ok(column)
    }

    fn ticks(&self) -> u64 {
        // The first tick may come at once.
        self.host.timeout.as_millis().div_ceil(TICK.as_millis()) as u64 + 1
    }

    fn start(&self) -> Result<Running, Failure> {
        let id = &self.function.module;
        let module = compiled(id, || (self.host.fetch)(id)).map_err(Failure::Other)?;
        let limits = Limits { memory: self.host.memory, resize: self.host.resize.clone(), taken: 0, exceeded: None };
        let mut store = Store::new(module.engine(), limits);
        store.limiter(|limits| limits);
        store.set_epoch_deadline(self.ticks());
        let instance = Instance::new(&mut store, &module, &[]).map_err(|error| failure(&error, store.data(), None))?;
        let memory = instance.get_memory(&mut store, MEMORY);
        let memory = memory.ok_or_else(|| Failure::Other(Error::failed("its module exports no memory")))?;
        // Runs the constructors of a module that was built as a library.
        if let Ok(initialize) = instance.get_typed_func::<(), ()>(&mut store, "_initialize") {
            initialize.call(&mut store, ()).map_err(|error| failure(&error, store.data(), None))?;
        }
        Ok(Running { store, instance, memory })
    }

    fn describe(&self, failure: Failure) -> Error {
        let error = match failure {
            Failure::Memory(Limit::Worker) => Error::failed("functions need more than half of the process's memory")
                .with_hint("raise --memory, or lower the parallelism: each task has its own instances"),
            Failure::Memory(Limit::Instance) => {
                Error::failed(format!("it needs more than {} KiB of memory", self.host.memory >> 10))
                    .with_hint("raise 'freshet.functions.memory'")
            }
            Failure::Time => Error::failed(format!("it ran for more than {:?} on one row", self.host.timeout))
                .with_hint("look for an endless loop, or raise 'freshet.functions.timeout'"),
            Failure::Other(error) if error.kind() == ErrorKind::Invalid => Error::failed(error.to_string()),
            Failure::Other(error) => error,
        };
        error.context(format!("the function {} failed", self.function.name))
    }
}

impl Running {
    fn call(&mut self, export: &str, args: &[Column], rows: usize, result: &SqlType) -> Result<Column, Failure> {
        let size = arguments::size(args);
        if size > self.store.data().memory {
            return Err(Failure::Memory(Limit::Instance));
        }
        let address: u32 = self.invoke(RESERVE, size as u32)?;
        let room = self.memory.data_mut(&mut self.store).get_mut(address as usize..address as usize + size);
        let Some(room) = room.filter(|_| address != 0 && address.is_multiple_of(arguments::ALIGNMENT as u32)) else {
            let error = Error::failed(format!("{RESERVE} gave an address that is unaligned or outside its memory"));
            return Err(self.store.data().exceeded.map_or(Failure::Other(error), Failure::Memory));
        };
        arguments::write(args, room, address);
        let address = self.invoke(export, (address, args.len() as u32, rows as u32))?;
        results::read(self.memory.data(&self.store), address, rows, result).map_err(Failure::Other)
    }

    fn invoke(&mut self, export: &str, parameters: impl wasmtime::WasmParams) -> Result<u32, Failure> {
        let function = self.instance.get_typed_func(&mut self.store, export);
        function.and_then(|function| function.call(&mut self.store, parameters)).map_err(|error| {
            let message = self.message();
            failure(&error, self.store.data(), message)
        })
    }

    /// What the guest said before it trapped. It is asked within what is left of its time.
    fn message(&mut self) -> Option<String> {
        let function = self.instance.get_typed_func::<(), u32>(&mut self.store, MESSAGE).ok()?;
        let address = function.call(&mut self.store, ()).ok().filter(|&address| address != 0)?;
        let bytes = self.memory.data(&self.store).get(address as usize..)?;
        let length = bytes.iter().take(MOST_MESSAGE_BYTES).take_while(|&&byte| byte != 0).count();
        Some(printable(&String::from_utf8_lossy(&bytes[..length])))
    }
}

/// A guest's text must not drive a terminal or forge lines of a log.
fn printable(text: &str) -> String {
    text.chars().take(MOST_MESSAGE_BYTES).map(|letter| if letter.is_control() { ' ' } else { letter }).collect()
}

fn failure(error: &wasmtime::Error, limits: &Limits, message: Option<String>) -> Failure {
    let frame = error.downcast_ref::<WasmBacktrace>().and_then(|trace| trace.frames().first());
    let place = frame.and_then(|frame| frame.func_name()).map(|name| format!(" in {name}")).unwrap_or_default();
    match error.downcast_ref::<Trap>() {
        Some(Trap::Interrupt) => Failure::Time,
        _ if let Some(limit) = limits.exceeded => Failure::Memory(limit),
        Some(trap) => Failure::Other(Error::failed(message.unwrap_or_else(|| printable(&format!("{trap}{place}"))))),
        None => Failure::Other(Error::failed(printable(&format!("{error:#}")))),
    }
}

impl Drop for Limits {
    fn drop(&mut self) {
        (self.resize)(self.taken, 0);
    }
}

impl ResourceLimiter for Limits {
    fn memory_growing(&mut self, current: usize, desired: usize, most: Option<usize>) -> wasmtime::Result<bool> {
        let after = self.taken + (desired - current);
        let refusal = match () {
            () if desired > self.memory => Limit::Instance,
            // The module's own limit would refuse it after it had been counted.
            () if most.is_some_and(|most| desired > most) => return Ok(false),
            () if !(self.resize)(self.taken, after) => Limit::Worker,
            () => {
                self.taken = after;
                return Ok(true);
            }
        };
        self.exceeded = Some(refusal);
        Ok(false)
    }

    fn table_growing(&mut self, _current: usize, desired: usize, _most: Option<usize>) -> wasmtime::Result<bool> {
        Ok(desired <= MOST_TABLE_ELEMENTS)
    }

    fn tables(&self) -> usize {
        4
    }
}
