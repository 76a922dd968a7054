//! `freshet preview`: shows what a script would write, perhaps from rows in local files.

use std::fs::File;
use std::num::NonZero;
use std::path::Path;
use std::time::Duration;

use freshet_api::{MAX_PASTED_BYTES, PastedFormat, PastedRows, Preview};
use freshet_data::{Error, Result};

use super::ClusterArgs;
use super::query::query;
use super::submit::request_script;
use crate::diagnostic::Failure;
use crate::input;
use crate::output::OutputFormat;
use crate::script::{ScriptArgs, parse_setting};

#[derive(clap::Args)]
pub struct PreviewArgs {
    #[command(flatten)]
    script: ScriptArgs,
    /// Read a local .csv, .json or .jsonl file in place of a table
    #[arg(long, value_name = "TABLE=FILE", value_parser = |text: &str| parse_setting(text).or(Err("write it as TABLE=FILE")))]
    rows: Vec<(String, String)>,
    /// Which of the script's tables, views, queries and inserts to show, from 1 [default: its last job]
    #[arg(long, value_name = "N")]
    show: Option<NonZero<usize>>,
    /// Stop after this many changes [default: 10000]
    #[arg(long, value_name = "N")]
    max_rows: Option<u64>,
    /// Stop after this long, such as 30s [default: 1min]
    #[arg(long, value_name = "TIME", value_parser = input::duration)]
    timeout: Option<Duration>,
    /// Run only on a worker that has this label
    #[arg(long, value_name = "KEY=VALUE")]
    require: Vec<String>,
    /// How to print the rows [default: table on a terminal, else tsv]
    #[arg(long, value_name = "FORMAT")]
    output: Option<OutputFormat>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn preview(args: PreviewArgs) -> Result<(), Failure> {
    let (script, client) = (args.script.read()?, args.cluster.client()?);
    let rows = args
        .rows
        .into_iter()
        .map(|(table, file)| Ok((table, read(file.as_ref()).map_err(|error| error.context(file))?)));
    let request = Preview {
        rows: rows.collect::<Result<_>>()?,
        script: request_script(&client, &script, &args.script.settings).await?,
        output: args.show.map(|number| number.get() - 1),
        require: super::labels(&args.require)?,
        max_rows: args.max_rows,
        timeout_ms: args.timeout.map(|timeout| timeout.as_millis().try_into().unwrap_or(u64::MAX)),
    };
    // Mistakes are shown at their places in the script.
    let checked: freshet_api::Checked = client.post(["check"], &request.script).await?;
    let mut mistakes = checked.mistakes.into_iter();
    if let Some(first) = mistakes.next() {
        return Err(script.refused(freshet_api::Problem { others: mistakes.collect(), ..first }));
    }
    query(&client, ["previews"].into(), &request, args.output.unwrap_or_default(), std::future::pending())
        .await
        .map(drop)
}

fn read(file: &Path) -> Result<PastedRows> {
    let format = match file.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("csv") => PastedFormat::Csv,
        Some("json" | "jsonl" | "ndjson") => PastedFormat::Json,
        _ => return Err(Error::invalid("its format is not known").with_hint("end its name with .csv, .json or .jsonl")),
    };
    let bytes = input::whole(File::open(file), MAX_PASTED_BYTES, "keep only its first rows")?;
    let text = freshet_connectors::text_of(&bytes)?.to_owned();
    Ok(PastedRows { format, text })
}
