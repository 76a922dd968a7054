//! The rules and the webhooks that a cluster keeps. Invariant: every webhook that a rule names exists.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use freshet_api::{Alert, AlertStatus, Delivery, NamedRule, Rule, Severity, Webhook, WebhookStatus, check_name};
use freshet_data::{Error, Result};
use freshet_doctor::{check_rule, describe_rule, matches_job};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa_axum::routes;

use super::delivery::address;
use crate::refusal::{Answer, Refusal};
use crate::routes::Routes;
use crate::term::Term;

/// Of rules, and of webhooks.
const MOST: usize = 200;
/// Of one of them, as JSON.
const MOST_BYTES: usize = 16 << 10;

pub fn routes() -> Routes {
    Routes::new()
        .viewer(routes!(list_rules))
        .developer(routes!(set_rule))
        .developer(routes!(remove_rule))
        .viewer(routes!(list_webhooks))
        .admin(routes!(set_webhook))
        .admin(routes!(remove_webhook))
        .admin(routes!(test_webhook))
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Settings {
    pub rules: BTreeMap<String, Rule>,
    pub webhooks: BTreeMap<String, Webhook>,
}

impl Settings {
    /// The names of the webhooks that want an alert.
    pub fn audience(&self, alert: &Alert) -> Vec<String> {
        let rule = alert.rule.as_ref().and_then(|name| self.rules.get(name));
        if let Some(rule) = rule.filter(|rule| !rule.webhooks.is_empty()) {
            return rule.webhooks.clone();
        }
        let wants = |webhook: &Webhook| {
            (webhook.findings || alert.rule.is_some())
                && alert.severity >= webhook.min_severity
                && matches_job(&webhook.jobs, &alert.job)
        };
        self.webhooks.iter().filter(|(_, webhook)| wants(webhook)).map(|(name, _)| name.clone()).collect()
    }
}

/// `what` is `rule` or `webhook`.
fn insert<T: Serialize>(all: &mut BTreeMap<String, T>, what: &str, name: &str, jobs: &str, new: T) -> Result<()> {
    check_name(name, what, "-_.")?;
    // A pattern can match if it is a name with a letter for each star.
    if check_name(&jobs.replace('*', "a"), "job", "-_.").is_err() {
        let hint = "write a job's name, with * for any text";
        return Err(Error::invalid(format!("the {what}'s pattern of jobs can match none")).with_hint(hint));
    } else if serde_json::to_vec(&new).is_ok_and(|json| json.len() > MOST_BYTES) {
        return Err(Error::invalid(format!("the {what} is larger than the limit of {} KiB", MOST_BYTES >> 10)));
    } else if all.len() >= MOST && !all.contains_key(name) {
        return Err(Error::failed(format!("the cluster already has {MOST} {what}s, which is the limit")));
    }
    all.insert(name.to_owned(), new);
    Ok(())
}

fn find<'a, T>(all: &'a BTreeMap<String, T>, what: &str, name: &str) -> Result<&'a T> {
    let missing = || Error::failed(format!("there is no {what} named {name:?}"));
    all.get(name).ok_or_else(|| missing().suggest(name, all.keys().map(String::as_str)))
}

fn named(name: &str, rule: &Rule) -> NamedRule {
    NamedRule { name: name.to_owned(), description: describe_rule(rule), rule: rule.clone() }
}

fn status(term: &Term, name: &str, webhook: &Webhook) -> WebhookStatus {
    WebhookStatus {
        name: name.to_owned(),
        origin: address(webhook).map(|(url, _)| url.origin().ascii_serialization()).unwrap_or_default(),
        headers: webhook.headers.keys().cloned().collect(),
        jobs: webhook.jobs.clone(),
        min_severity: webhook.min_severity,
        findings: webhook.findings,
        last_delivery: term.doctor.outbox.last_delivery(name),
    }
}

/// The rules on metrics and logs, by name.
#[utoipa::path(get, path = "/rules", tag = "doctor", responses((status = OK, body = Vec<NamedRule>)))]
async fn list_rules(term: Term) -> Json<Vec<NamedRule>> {
    Json(term.doctor.settings.get().rules.iter().map(|(name, rule)| named(name, rule)).collect())
}

/// Adds a rule, or replaces it.
#[utoipa::path(put, path = "/rules/{name}", tag = "doctor", request_body = Rule, responses((status = OK, body = NamedRule)))]
async fn set_rule(term: Term, Path(name): Path<String>, Json(rule): Json<Rule>) -> Answer<NamedRule> {
    check_rule(&rule)?;
    let set = |settings: &mut Settings| {
        rule.webhooks.iter().try_for_each(|webhook| find(&settings.webhooks, "webhook", webhook).map(drop))?;
        insert(&mut settings.rules, "rule", &name, &rule.jobs, rule.clone())
    };
    term.doctor.settings.update(set).await?;
    Ok(Json(named(&name, &rule)))
}

/// Removes a rule. Its alerts are resolved.
#[utoipa::path(delete, path = "/rules/{name}", tag = "doctor", responses((status = OK, body = NamedRule)))]
async fn remove_rule(term: Term, Path(name): Path<String>) -> Answer<NamedRule> {
    let removed = named(&name, find(&term.doctor.settings.get().rules, "rule", &name).map_err(Refusal::not_found)?);
    term.doctor.settings.update(|settings| Ok(settings.rules.remove(&name))).await?;
    Ok(Json(removed))
}

/// The webhooks, by name, without their secrets.
#[utoipa::path(get, path = "/webhooks", tag = "doctor", responses((status = OK, body = Vec<WebhookStatus>)))]
async fn list_webhooks(term: Term) -> Json<Vec<WebhookStatus>> {
    Json(term.doctor.settings.get().webhooks.iter().map(|(name, webhook)| status(&term, name, webhook)).collect())
}

/// Adds a webhook, or replaces it. A new one is told of the alerts that are already firing.
#[utoipa::path(
    put, path = "/webhooks/{name}", tag = "doctor", request_body = Webhook,
    responses((status = OK, body = WebhookStatus)),
)]
async fn set_webhook(term: Term, Path(name): Path<String>, Json(webhook): Json<Webhook>) -> Answer<WebhookStatus> {
    let set = |settings: &mut Settings| {
        insert(&mut settings.webhooks, "webhook", &name, &webhook.jobs, webhook.clone())?;
        address(&webhook).map(drop)
    };
    term.doctor.settings.update(set).await?;
    Ok(Json(status(&term, &name, &webhook)))
}

/// Removes a webhook that no rule names.
#[utoipa::path(delete, path = "/webhooks/{name}", tag = "doctor", responses((status = OK, body = WebhookStatus)))]
async fn remove_webhook(term: Term, Path(name): Path<String>) -> Answer<WebhookStatus> {
    let settings = term.doctor.settings.get();
    let removed = status(&term, &name, find(&settings.webhooks, "webhook", &name).map_err(Refusal::not_found)?);
    let remove = |settings: &mut Settings| match settings.rules.iter().find(|(_, rule)| rule.webhooks.contains(&name)) {
        Some((rule, _)) => Err(Error::failed(format!("rule \"{rule}\" posts to webhook \"{name}\""))
            .with_hint("change or remove the rule first")),
        None => Ok(settings.webhooks.remove(&name)),
    };
    term.doctor.settings.update(remove).await?;
    term.doctor.outbox.forget(&name);
    Ok(Json(removed))
}

/// Posts an alert whose status is `test`, once, and says how that went.
#[utoipa::path(post, path = "/webhooks/{name}/test", tag = "doctor", responses((status = OK, body = Delivery)))]
async fn test_webhook(term: Term, Path(name): Path<String>) -> Answer<Delivery> {
    let (settings, now) = (term.doctor.settings.get(), Timestamp::now());
    let webhook = find(&settings.webhooks, "webhook", &name).map_err(Refusal::not_found)?;
    let alert = Alert {
        id: format!("test/{}", now.as_millisecond()),
        status: AlertStatus::Test,
        job: String::new(),
        severity: Severity::Info,
        text: format!("This is a test of Freshet's webhook \"{name}\"."),
        rule: None,
        value: None,
        finding: None,
        fired_at: now,
        resolved_at: None,
    };
    Ok(Json(term.doctor.outbox.attempt(&name, webhook, &alert).await.0))
}
