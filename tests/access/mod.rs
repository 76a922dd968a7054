//! Tokens, roles, teams, quotas, labels, the audit log and jobs' logs, on clusters of real processes.

mod audit;
mod logs;
mod routes;
mod slots;
mod tokens;

use std::process::Command;

use reqwest::RequestBuilder;

use crate::cluster::rig::Rig;
use crate::support::http::{request, send};
use crate::support::{Finished, Process};

/// Runs until it is stopped, and is elastic.
const ENDLESS: &str = "
    SET 'execution.checkpointing.interval' = '200 ms';
    CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '20');
    CREATE TABLE nowhere (n INT) WITH ('connector' = 'blackhole');
    INSERT INTO nowhere SELECT n FROM numbers;";

/// The holder of a named token.
struct User<'a> {
    rig: &'a Rig,
    token: String,
}

impl<'a> User<'a> {
    fn new(rig: &'a Rig, name: &str, role: &str, options: &[&str]) -> Self {
        let created = rig.client.run(&[&["token", "create", name, "--role", role], options].concat());
        Self { rig, token: created.succeeded().stdout.trim().to_owned() }
    }

    /// The developer of a new team of the same name.
    fn with_team(rig: &'a Rig, team: &str, slots: &str) -> Self {
        rig.client.run(&["team", "set", team, "--slots", slots]).succeeded();
        Self::new(rig, team, "developer", &["--team", team])
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.rig.client.command(arguments);
        command.env("FRESHET_TOKEN", &self.token);
        command
    }

    fn run(&self, arguments: &[&str]) -> Finished {
        Process::spawn(&mut self.command(arguments)).finish()
    }

    fn start(&self, name: &str, script: &str, arguments: &[&str]) -> Process {
        Process::with_input(self.command(&["submit", "-", "--name", name]).args(arguments), script)
    }

    fn submit(&self, name: &str, script: &str, arguments: &[&str]) -> Finished {
        self.start(name, script, arguments).finish()
    }
}

#[track_caller]
fn assert_refused(finished: Finished, why: &str) {
    assert!(finished.code.is_some_and(|code| code > 0) && finished.stderr.contains(why), "{finished:?}");
}

/// A request to the first coordinator's API.
fn api(rig: &Rig, method: &str, route: &str) -> RequestBuilder {
    request(rig.client.coordinators.split(',').next().unwrap(), method, &format!("/api/v1/{route}"))
}
