//! `freshet doctor`: prints what is wrong with a job, the evidence, and what to do.

use std::fmt::Write;
use std::time::{Duration, Instant};

use freshet_api::{Diagnosis, Finding, JobStatus};
use tokio::time::sleep;

use super::Client;
use super::report::Format;
use crate::diagnostic::{Failure, note};
use crate::output::{plain, write};

/// Longer than a run needs to be judged.
const PATIENCE: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_millis(250);

pub async fn doctor(client: &Client, name: &str, format: Format) -> Result<(), Failure> {
    let (start, mut has_waited) = (Instant::now(), false);
    let diagnosis = loop {
        let diagnosis: Diagnosis = client.get(["jobs", name, "findings"]).await?;
        if !diagnosis.too_early || !diagnosis.findings.is_empty() || start.elapsed() > PATIENCE {
            break diagnosis;
        } else if !std::mem::replace(&mut has_waited, true) {
            note(format!("Job \"{name}\" has only just started. Watching it for a few seconds."));
        }
        sleep(PAUSE).await;
    };
    let text = match &diagnosis.findings[..] {
        _ if format == Format::Json => serde_json::to_string_pretty(&diagnosis).expect("plain data") + "\n",
        [] if diagnosis.too_early => format!("Job \"{name}\" is still starting, and cannot be judged yet.\n"),
        [] => match client.get::<JobStatus>(["jobs", name]).await?.state {
            state if state.is_active() => format!("No findings: job \"{name}\" looks healthy.\n"),
            state => format!("No findings: job \"{name}\" is {state}.\n"),
        },
        findings => findings.iter().map(describe).collect::<Vec<_>>().join("\n"),
    };
    write(text.as_bytes())
}

fn describe(finding: &Finding) -> String {
    let keys = finding.hot_keys.iter().map(|hot| {
        format!("{:3.0}%  {}", hot.share * 100.0, hot.key.as_deref().unwrap_or("(a viewer is not shown keys)"))
    });
    let keys: Vec<_> = keys.collect();
    let mut text = format!("{}: {}\n", finding.severity, plain(&finding.summary));
    for (title, lines) in [("Evidence", &finding.evidence), ("Hot keys", &keys), ("What to do", &finding.advice)] {
        if !lines.is_empty() {
            _ = writeln!(text, "  {title}:");
        }
        lines.iter().for_each(|line| _ = writeln!(text, "    - {}", plain(line)));
    }
    text
}
