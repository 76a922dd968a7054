//! `freshet alerts`, `freshet rules` and `freshet webhooks`.

use std::time::Duration;

use freshet_api::{
    Comparison, Delivery, LogLevel, NamedRule, Rule, RuleCondition, RuleMetric, Severity, Webhook, WebhookStatus,
};
use freshet_data::Error;
use serde::de::DeserializeOwned;
use serde::de::value::StrDeserializer;
use serde_json::Value;

use super::client::Content;
use super::report::{Format, print_list};
use super::{ClusterArgs, ListArgs};
use crate::diagnostic::{Failure, note};
use crate::input::duration;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct RulesArgs {
    #[command(subcommand)]
    change: Option<RuleChange>,
    #[command(flatten)]
    list: ListArgs,
}

#[derive(clap::Subcommand)]
enum RuleChange {
    /// List the rules
    List(ListArgs),
    /// Add a rule, or replace it
    #[command(visible_alias = "add")]
    Set(Box<RuleArgs>),
    /// Remove a rule
    Remove(Named),
}

#[derive(clap::Args)]
struct Named {
    /// Its name
    name: String,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Args)]
struct RuleArgs {
    /// A metric, a comparison and a threshold, such as 'lag > 100000'
    #[arg(long, value_name = "CONDITION", value_parser = condition, required_unless_present = "logged")]
    metric: Option<(RuleMetric, Comparison, f64)>,
    /// How long the metric must stay so, such as 5min
    #[arg(long = "for", value_name = "DURATION", value_parser = duration, default_value = "0s", conflicts_with = "logged")]
    lasting: Duration,
    /// Count log lines of this level and graver ones: debug, info, warn or error
    #[arg(long = "log-level", value_name = "LEVEL", value_parser = word::<LogLevel>, conflicts_with = "metric")]
    logged: Option<LogLevel>,
    /// A regular expression that the lines must hold
    #[arg(long, value_name = "REGEX", conflicts_with = "metric")]
    pattern: Option<String>,
    /// How many lines make it fire
    #[arg(long, value_name = "N", default_value = "1", conflicts_with = "metric")]
    count: u32,
    /// The period in which lines are counted
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "1min", conflicts_with = "metric")]
    within: Duration,
    /// The jobs that it is for; * stands for any text
    #[arg(long, value_name = "PATTERN", default_value = "*")]
    jobs: String,
    /// info, warning or critical
    #[arg(long, value_parser = word::<Severity>, default_value = "warning")]
    severity: Severity,
    /// A webhook to tell, in place of those that ask for such alerts
    #[arg(long, value_name = "NAME")]
    webhook: Vec<String>,
    #[command(flatten)]
    named: Named,
}

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct WebhooksArgs {
    #[command(subcommand)]
    change: Option<WebhookChange>,
    #[command(flatten)]
    list: ListArgs,
}

#[derive(clap::Subcommand)]
enum WebhookChange {
    /// List the webhooks
    List(ListArgs),
    /// Add a webhook, or replace it
    #[command(visible_alias = "add")]
    Set(WebhookArgs),
    /// Remove a webhook
    Remove(Named),
    /// Post a test alert to a webhook
    Test(Named),
}

#[derive(clap::Args)]
struct WebhookArgs {
    /// Where alerts are posted
    #[arg(long, env = "FRESHET_WEBHOOK_URL", hide_env_values = true)]
    url: String,
    /// A header to send, as 'Name: value'
    #[arg(long, value_name = "HEADER")]
    header: Vec<String>,
    /// The jobs that it is told of; * stands for any text
    #[arg(long, value_name = "PATTERN", default_value = "*")]
    jobs: String,
    /// The least severity that it is told of: info, warning or critical
    #[arg(long, value_name = "SEVERITY", value_parser = word::<Severity>, default_value = "warning")]
    min_severity: Severity,
    /// Post only the alerts of rules, and not the doctor's findings
    #[arg(long)]
    no_findings: bool,
    #[command(flatten)]
    named: Named,
}

/// One of the words that the API has for a `T`.
fn word<T: DeserializeOwned>(text: &str) -> Result<T, serde::de::value::Error> {
    T::deserialize(StrDeserializer::new(text))
}

fn condition(text: &str) -> Result<(RuleMetric, Comparison, f64), String> {
    let signs = ['<', '>', '='];
    let (start, end) = text.find(signs).zip(text.rfind(signs)).ok_or("write it like 'lag > 100000'")?;
    let threshold = text[end + 1..].trim();
    let number = threshold.parse().ok().filter(|number: &f64| number.is_finite());
    let size = || freshet_plan::parse_size(threshold).filter(|_| text.contains("_bytes")).map(|bytes| bytes as f64);
    Ok((
        word(text[..start].trim()).map_err(|error| format!("in the metric: {error}"))?,
        word(&text[start..=end]).map_err(|error| format!("in the comparison: {error}"))?,
        number.or_else(size).ok_or("the threshold must be a number")?,
    ))
}

pub async fn alerts(args: ListArgs) -> Result<(), Failure> {
    print_list(args.output, &["severity", "fired_at", "text"], args.cluster.client()?.get(["alerts"]).await?)
}

pub async fn rules(args: RulesArgs) -> Result<(), Failure> {
    match args.change.unwrap_or(RuleChange::List(args.list)) {
        RuleChange::List(ListArgs { output, cluster }) => {
            let mut rules: Vec<Value> = cluster.client()?.get(["rules"]).await?;
            for named in rules.iter_mut().filter(|_| output == Format::Table) {
                ["jobs", "severity", "webhooks"].into_iter().for_each(|key| named[key] = named["rule"][key].take());
            }
            print_list(output, &["name", "description", "jobs", "severity", "webhooks"], rules)?;
        }
        RuleChange::Set(args) => {
            let RuleArgs { metric, lasting, logged, pattern, count, within, jobs, severity, webhook, named } = *args;
            let when = match metric {
                Some((metric, comparison, threshold)) => {
                    RuleCondition::Metric { metric, comparison, threshold, for_ms: lasting.as_millis() as u64 }
                }
                None => RuleCondition::Log {
                    level: logged.unwrap_or(LogLevel::Warn),
                    pattern: pattern.unwrap_or_default(),
                    count,
                    within_ms: within.as_millis() as u64,
                },
            };
            let rule = Rule { jobs, when, severity, webhooks: webhook };
            let set: NamedRule = named.cluster.client()?.put(["rules", &named.name], &rule).await?;
            note(format!("Rule \"{}\" fires at {}.", set.name, set.description));
        }
        RuleChange::Remove(Named { name, cluster }) => {
            cluster.client()?.delete::<NamedRule>(["rules", &name]).await?;
            note(format!("Rule \"{name}\" is removed."));
        }
    }
    Ok(())
}

pub async fn webhooks(args: WebhooksArgs) -> Result<(), Failure> {
    match args.change.unwrap_or(WebhookChange::List(args.list)) {
        WebhookChange::List(ListArgs { output, cluster }) => {
            let columns = ["name", "origin", "jobs", "min_severity", "findings", "last_delivery"];
            print_list(output, &columns, cluster.client()?.get(["webhooks"]).await?)?;
        }
        WebhookChange::Set(WebhookArgs { url, header, jobs, min_severity, no_findings, named }) => {
            // Clap would quote a header that it refuses.
            let split = |header: &String| {
                let (name, value) =
                    header.split_once(':').ok_or(Error::invalid("write each --header as 'Name: value'"))?;
                Ok((name.trim().to_owned(), value.trim().to_owned()))
            };
            let headers = header.iter().map(split).collect::<freshet_data::Result<_>>()?;
            let webhook = Webhook { url, headers, jobs, min_severity, findings: !no_findings };
            let set: WebhookStatus = named.cluster.client()?.put(["webhooks", &named.name], &webhook).await?;
            note(format!("Webhook \"{0}\" posts to {1}. `freshet webhooks test {0}` tries it.", set.name, set.origin));
        }
        WebhookChange::Remove(Named { name, cluster }) => {
            cluster.client()?.delete::<WebhookStatus>(["webhooks", &name]).await?;
            note(format!("Webhook \"{name}\" is removed."));
        }
        WebhookChange::Test(Named { name, cluster }) => {
            let route = ["webhooks", &name, "test"].into();
            let delivery: Delivery =
                cluster.client()?.call(axum::http::Method::POST, route, Content::default()).await?;
            delivery.error.map_or(Ok(()), |error| Err(Error::failed(format!("the test did not arrive: {error}"))))?;
            note(format!("Webhook \"{name}\" took the test."));
        }
    }
    Ok(())
}
