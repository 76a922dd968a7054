//! Looks at every job once a second: diagnoses it, tries the rules on it, and sends what has fired or been resolved.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use freshet_api::{JobHealth, JobStatus};
use freshet_doctor::{Alerts, Patient, Raised, RuleWatch, diagnose};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval};

use super::settings::Settings;
use super::{delivery, examine, surroundings};
use crate::term::Term;

const PERIOD: Duration = Duration::from_secs(1);

pub fn start(term: &Term) {
    let alerts = Alerts::clone(&term.doctor.stored_alerts.get());
    let (to_store, mut changed) = watch::channel(alerts.clone());
    let mut rounds = Rounds {
        term: term.clone(),
        alerts,
        watches: BTreeMap::new(),
        urls: urls(&term.doctor.settings.get()),
        to_store,
    };
    term.leader.spawn(async move {
        let mut ticks = interval(PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            rounds.make_one();
        }
    });
    // Alerts matter most while the storage is out of reach, so they never wait for it.
    let own = term.clone();
    term.leader.spawn(async move {
        while changed.changed().await.is_ok() {
            let alerts = changed.borrow_and_update().clone();
            let replace = |stored: &mut Alerts| {
                *stored = alerts;
                Ok(())
            };
            own.doctor.stored_alerts.update(replace).await.unwrap_or_else(|error| tracing::debug!("{error}"));
        }
    });
}

struct Rounds {
    term: Term,
    alerts: Alerts,
    /// By the rule's name.
    watches: BTreeMap<String, RuleWatch>,
    /// Where each webhook led in the last round.
    urls: BTreeMap<String, String>,
    to_store: watch::Sender<Alerts>,
}

fn urls(settings: &Settings) -> BTreeMap<String, String> {
    settings.webhooks.iter().map(|(name, webhook)| (name.clone(), webhook.url.clone())).collect()
}

/// What one round gathers.
#[derive(Default)]
struct Notes {
    raised: Vec<Raised>,
    health: Vec<JobHealth>,
    too_early: HashSet<String>,
}

impl Rounds {
    fn make_one(&mut self) {
        let (term, now) = (self.term.clone(), Timestamp::now());
        let (jobs, settings) = (term.leader.statuses(), term.doctor.settings.get());
        self.follow(&settings, &jobs);
        let (cluster, mut notes) = (surroundings(&term.leader, &jobs), Notes::default());
        for status in &jobs {
            examine(&term, status, &cluster, |patient| self.visit(patient, &mut notes));
        }
        let is_unknown = |job: &str| notes.too_early.contains(job);
        let posts = self.alerts.update(now, notes.raised, is_unknown, |alert| settings.audience(alert));
        if !posts.is_empty() {
            self.to_store.send_replace(self.alerts.clone());
        }
        posts.into_iter().for_each(|(webhook, alert)| delivery::enqueue(&term, webhook, alert));

        let mut round = term.doctor.last_round.lock();
        (round.health, round.alerts) = (notes.health, self.alerts.firing().cloned().collect());
        round.alerts.sort_by_key(|alert| (Reverse(alert.severity), alert.fired_at));
        let since = |job: &str| round.waiting_since_ms.get(job).copied().unwrap_or(now.as_millisecond());
        let waiting = jobs.iter().filter(|job| job.waiting.is_some());
        round.waiting_since_ms = waiting.map(|job| (job.name.clone(), since(&job.name))).collect();
    }

    /// A rule that has changed starts afresh, and so does a webhook that leads elsewhere.
    fn follow(&mut self, settings: &Settings, jobs: &[JobStatus]) {
        let before = std::mem::replace(&mut self.urls, urls(settings));
        before
            .iter()
            .filter(|&(name, url)| self.urls.get(name) != Some(url))
            .for_each(|(name, _)| self.alerts.forget(name));
        self.watches.retain(|name, watch| settings.rules.get(name) == Some(watch.rule()));
        let names: HashSet<_> = jobs.iter().map(|job| job.name.as_str()).collect();
        for (name, rule) in &settings.rules {
            let watch = self.watches.entry(name.clone()).or_insert_with(|| RuleWatch::new(name, rule));
            watch.retain_jobs(|job| names.contains(job));
        }
    }

    fn visit(&mut self, patient: Patient<'_>, notes: &mut Notes) {
        let (job, diagnosis) = (&patient.status.name, diagnose(patient));
        notes.too_early.extend(diagnosis.too_early.then(|| job.clone()));
        notes.health.extend(diagnosis.findings.first().map(|gravest| JobHealth {
            job: job.clone(),
            severity: gravest.severity,
            summary: gravest.summary.clone(),
            kinds: diagnosis.findings.iter().map(|finding| finding.kind).collect(),
        }));
        // Whoever runs a query is watching it.
        if self.term.job(job).is_ok_and(|job| job.view.borrow().attached) {
            return;
        }
        notes.raised.extend(diagnosis.findings.iter().map(|finding| Raised::of_finding(job, finding)));
        for (name, watch) in &mut self.watches {
            let logs_after = |id| self.term.leader.cluster.logs.after(job, id);
            notes.raised.extend(watch.look(patient, self.alerts.has_rule(job, name), logs_after));
        }
    }
}
