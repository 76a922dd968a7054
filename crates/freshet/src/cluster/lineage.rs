//! `freshet lineage`: which jobs read and write what.

use freshet_api::{JobLineage, Lineage, LineageObject, SourceColumn};

use super::report::Format;
use super::{ListArgs, Route};
use crate::diagnostic::{Failure, note};
use crate::output::{plain, write};

#[derive(clap::Args)]
pub struct LineageArgs {
    /// Only what concerns this table, view, function or column
    #[arg(value_name = "TABLE[.COLUMN]")]
    name: Option<String>,
    /// Only this job
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    #[command(flatten)]
    list: ListArgs,
}

pub async fn lineage(LineageArgs { name, job, list }: LineageArgs) -> Result<(), Failure> {
    let route = Route::from(["lineage"]).with("name", name.as_ref()).with("job", job);
    let lineage: Lineage = list.cluster.client()?.get(route).await?;
    if list.output == Format::Json {
        return write(format!("{:#}\n", serde_json::json!(lineage)).as_bytes());
    }
    if lineage.jobs.is_empty() {
        note(name.map_or("No job writes a table.".into(), |name| format!("No job uses {name}.")));
    }
    let mut lines: Vec<_> = lineage.jobs.iter().flat_map(job_lines).collect();
    lines.extend((!lineage.views.is_empty()).then(|| format!("shared views: {}", lineage.views.join(", "))));
    write(lines.iter().map(|line| plain(line) + "\n").collect::<String>().as_bytes())
}

fn job_lines(JobLineage { job, state, reads, writes, views, functions, .. }: &JobLineage) -> Vec<String> {
    let source = |SourceColumn { table, column, .. }: &SourceColumn| format!("{table}.{column}");
    let mut lines = vec![format!("job {job} ({state})")];
    for read in reads {
        let columns = if read.columns.is_empty() { String::new() } else { format!(": {}", read.columns.join(", ")) };
        lines.push(format!("  reads {}{columns}", described(&read.table)));
    }
    lines.extend(views.iter().map(|view| format!("  uses view {}", described(view))));
    lines.extend(functions.iter().map(|function| format!("  uses function {}", described(function))));
    for write in writes {
        lines.push(format!("  writes {}", described(&write.table)));
        for column in &write.columns {
            let sources = Vec::from_iter(column.sources.iter().map(source)).join(", ");
            lines.push(format!("    {} <- {}", column.name, if sources.is_empty() { "no column" } else { &sources }));
        }
        lines
            .extend(write.conditions.iter().map(|of| format!("    {} by {}", of.roles.join(", "), source(&of.source))));
    }
    lines
}

fn described(LineageObject { path, shared, like }: &LineageObject) -> String {
    match like {
        _ if *shared => path.clone(),
        Some(like) => format!("{path} (its own, like {like})"),
        None => format!("{path} (its own)"),
    }
}
