//! When alerts fire and resolve, and who has been told.
//!
//! Invariant: a webhook is given an alert as firing at most once, and as resolved exactly if it was given that. A
//! condition that lapses only for a moment stays one alert.

use std::collections::{BTreeMap, BTreeSet};

use freshet_api::{Alert, AlertStatus, Finding, FindingKind, Severity};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// How long a condition must be gone before its alert is resolved.
const CLEAR_MS: i64 = 5000;

/// A condition that holds now.
pub struct Raised {
    key: String,
    /// Without its id and times.
    alert: Alert,
}

impl Raised {
    pub fn of_finding(job: &str, finding: &Finding) -> Self {
        let mut finding = finding.clone();
        finding.hot_keys.iter_mut().for_each(|hot| hot.key = None);
        // Operators that are about as slow take turns at being the slowest.
        let moves = [FindingKind::Bottleneck, FindingKind::TooLittleParallelism, FindingKind::MemoryPressure];
        let operator = finding.operator.iter().filter(|_| !moves.contains(&finding.kind));
        let key = operator.fold(format!("{job}/{}", finding.kind), |key, operator| format!("{key}/{operator}"));
        let alert = alert(job, finding.severity, &finding.summary);
        Self { key, alert: Alert { finding: Some(finding), ..alert } }
    }

    pub(crate) fn of_rule(job: &str, rule: &str, severity: Severity, text: String, value: f64) -> Self {
        let alert = Alert { rule: Some(rule.to_owned()), value: Some(value), ..alert(job, severity, &text) };
        Self { key: rule_key(job, rule), alert }
    }
}

fn rule_key(job: &str, rule: &str) -> String {
    format!("{job}/rule/{rule}")
}

fn alert(job: &str, severity: Severity, text: &str) -> Alert {
    Alert {
        id: String::new(),
        status: AlertStatus::Firing,
        job: job.to_owned(),
        severity,
        text: format!("Job \"{job}\": {text}"),
        rule: None,
        value: None,
        finding: None,
        fired_at: Timestamp::UNIX_EPOCH,
        resolved_at: None,
    }
}

/// The alerts that are firing. It is stored, so that a new leader neither repeats nor forgets them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Alerts(BTreeMap<String, Firing>);

#[derive(Clone, Serialize, Deserialize)]
struct Firing {
    alert: Alert,
    /// The names of webhooks.
    told: BTreeSet<String>,
    #[serde(skip)]
    gone_since_ms: Option<i64>,
}

impl Alerts {
    pub fn firing(&self) -> impl Iterator<Item = &Alert> {
        self.0.values().map(|firing| &firing.alert)
    }

    pub fn has_rule(&self, job: &str, rule: &str) -> bool {
        self.0.contains_key(&rule_key(job, rule))
    }

    /// A webhook of this name then counts as a new one.
    pub fn forget(&mut self, webhook: &str) {
        self.0.values_mut().for_each(|firing| _ = firing.told.remove(webhook));
    }

    /// Takes all that holds now, and gives what to post to which webhook, in order. The alerts of a job that
    /// `is_unknown` stay as they are, and `audience` names the webhooks that want an alert.
    pub fn update(
        &mut self,
        now: Timestamp,
        raised: Vec<Raised>,
        is_unknown: impl Fn(&str) -> bool,
        audience: impl Fn(&Alert) -> Vec<String>,
    ) -> Vec<(String, Alert)> {
        let (now_ms, mut posts) = (now.as_millisecond(), Vec::new());
        for firing in self.0.values_mut() {
            firing.gone_since_ms = firing.gone_since_ms.or(Some(now_ms)).filter(|_| !is_unknown(&firing.alert.job));
        }
        for Raised { key, alert } in raised {
            let (told, fired_at) =
                self.0.remove(&key).map_or((BTreeSet::new(), now), |old| (old.told, old.alert.fired_at));
            let alert = Alert { id: format!("{key}/{}", fired_at.as_millisecond()), fired_at, ..alert };
            let mut firing = Firing { alert, told, gone_since_ms: None };
            for webhook in audience(&firing.alert) {
                if firing.told.insert(webhook.clone()) {
                    posts.push((webhook, firing.alert.clone()));
                }
            }
            self.0.insert(key, firing);
        }
        let is_over =
            |_: &String, firing: &mut Firing| firing.gone_since_ms.is_some_and(|gone| now_ms - gone >= CLEAR_MS);
        for (_, Firing { alert, told, .. }) in self.0.extract_if(.., is_over) {
            let text = format!("Resolved. {}", alert.text);
            let resolved = Alert { status: AlertStatus::Resolved, resolved_at: Some(now), text, ..alert };
            posts.extend(told.into_iter().map(|webhook| (webhook, resolved.clone())));
        }
        posts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Against a model that sees the whole course of one condition, with new leaders and late webhooks on the way.
    #[test]
    fn each_spell_fires_once_and_resolves_once() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut holds: Vec<bool> = (0..20).flat_map(|_| vec![random.bool(); random.usize(1..9)]).collect();
            holds.extend([false; 6]);
            let (mut alerts, mut posts, joins_at) = (Alerts::default(), Vec::new(), random.usize(..holds.len()));
            for (second, &holds) in holds.iter().enumerate() {
                if holds && random.u8(..10) == 0 {
                    alerts = serde_json::from_str(&serde_json::to_string(&alerts).unwrap()).unwrap();
                }
                let raised = holds.then(|| Raised::of_rule("j", "r", Severity::Warning, String::new(), 1.0));
                let now = Timestamp::from_second(second as i64).unwrap();
                let audience = |_: &Alert| Vec::from_iter((second >= joins_at).then(|| "w".to_owned()));
                let sent = alerts.update(now, raised.into_iter().collect(), |_| false, audience);
                posts.extend(sent.into_iter().map(|(_, alert)| (second, alert.status, alert.id)));
            }
            let seconds: Vec<_> = (joins_at..holds.len()).filter(|&second| holds[second]).collect();
            let spells = seconds.chunk_by(|earlier, later| later - earlier <= 6);
            let expected = spells.flat_map(|spell| {
                [(spell[0], AlertStatus::Firing), (spell[spell.len() - 1] + 6, AlertStatus::Resolved)]
            });
            assert!(posts.iter().map(|post| (post.0, post.1)).eq(expected), "seed {seed}: {posts:?}");
            assert!(posts.chunks(2).all(|pair| pair[0].2 == pair[1].2), "seed {seed}: {posts:?}");
            assert_eq!(alerts.firing().count(), 0);
        }
    }
}
