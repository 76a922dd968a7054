//! The process's log, on standard error.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, Write};

use freshet_log::Logger;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(clap::Args)]
pub struct LogArgs {
    /// How much to log: off, error, warn, info, debug or trace
    #[arg(long, global = true, env = "FRESHET_LOG", value_name = "LEVEL", display_order = 100)]
    log: Option<LevelFilter>,
    /// How to write each line of the log
    #[arg(
        long,
        global = true,
        env = "FRESHET_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        display_order = 101
    )]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl LogArgs {
    /// A process that `serves` passes jobs' lines on from `info` up, however little it writes itself.
    pub fn start(&self, serves: bool) {
        let level = self.log.unwrap_or(if serves { LevelFilter::INFO } else { LevelFilter::WARN });
        let format = match self.log_format {
            Format::Text => freshet_log::Format::Text,
            Format::Json => freshet_log::Format::Json,
        };
        // With standard error closed there is nobody left to tell.
        let write = |line: &str| drop(io::stderr().write_all(line.as_bytes()));
        let heard = if serves { level.max(LevelFilter::INFO) } else { level };
        tracing_subscriber::registry().with(Logger { format, level, write }).with(heard).init();
        if serves {
            std::panic::set_hook(Box::new(|panic| match Backtrace::capture() {
                trace if trace.status() == BacktraceStatus::Captured => tracing::error!("{panic}\n{trace}"),
                _ => tracing::error!("{panic}"),
            }));
        }
    }
}
