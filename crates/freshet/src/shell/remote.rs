//! The shell on a cluster, which keeps no session: what `SET`, `USE` and `TEMPORARY` DDL did is sent with each statement.

use std::collections::BTreeSet;
use std::time::Duration;

use freshet_api::{
    CatalogChange, Problem, ProblemKind, ScriptPlan, Shown, StatementResults, Statements, TableWords, Words,
};
use freshet_data::Span;
use freshet_sql::{Rows, Statement, parameter_names};

use super::Ending;
use crate::cluster::{self, Client};
use crate::diagnostic::{self, Failure, note};
use crate::interrupt::Interrupt;
use crate::output::{self, OutputFormat};
use crate::script::{Script, Settings};

/// How long a prompt may wait for the names to complete.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Remote {
    client: Client,
    /// Without `sql`, and with every parameter.
    earlier: freshet_api::Script,
    format: OutputFormat,
}

impl Remote {
    pub fn new(client: Client, settings: &Settings, format: OutputFormat) -> Self {
        Self { client, earlier: settings.script(String::new()), format }
    }

    /// For completion, which does without them if the cluster does not answer.
    pub async fn names(&self) -> Vec<String> {
        let request = self.request("");
        let answer = tokio::time::timeout(PATIENCE, self.client.post(["words"], &request)).await;
        let Words { functions, tables, .. } = answer.ok().and_then(Result::ok).unwrap_or_default();
        let built_in = freshet_sql::function_names();
        let mut names = BTreeSet::from_iter(functions.into_iter().filter(|name| !built_in.contains(&name.as_str())));
        for TableWords { name, sql, columns, .. } in tables {
            // Its catalog and its database, if they are not the default ones.
            names.extend(sql.split('.').take_while(|part| !part.contains('`')).map(String::from));
            names.extend(columns.into_iter().map(|column| column.name).chain([name]));
        }
        names.into_iter().collect()
    }

    pub async fn upload(&mut self, script: &Script, settings: &Settings) -> Result<(), Failure> {
        self.earlier.modules.extend(crate::modules::upload(&self.client, script, settings).await?);
        Ok(())
    }

    /// With the parameters that it and the context use, since any other would be refused.
    fn request(&self, sql: &str) -> freshet_api::Script {
        let texts = self.earlier.context.iter().map(String::as_str).chain([sql]);
        let used: BTreeSet<_> = texts.flat_map(parameter_names).collect();
        let mut request = freshet_api::Script { sql: sql.into(), ..self.earlier.clone() };
        request.parameters.retain(|name, _| used.contains(name.as_str()));
        request
    }

    pub async fn execute(
        &mut self,
        script: &Script,
        statement: &Statement,
        interrupt: &Interrupt,
    ) -> Result<Ending, Failure> {
        if !statement.is_definition() {
            return match self.client.post(["plans"], &self.request(statement.text())).await {
                Ok(plan) => self.run(statement.text(), plan, interrupt).await,
                Err(problem) => Err(self.refused(problem, script, statement).await),
            };
        }
        let request_id = Some(cluster::request_id());
        let request = Statements { script: self.request(statement.text()), request_id, ..Statements::default() };
        let StatementResults { results, changes, .. } =
            match self.client.post(["catalog", "statements"], &request).await {
                Ok(answer) => answer,
                Err(problem) => return Err(self.refused(problem, script, statement).await),
            };
        changes.iter().for_each(tell_users);
        let result = results.into_iter().next().unwrap_or_default();
        self.earlier.context.extend(result.keep_in_context.then(|| statement.text().into()));
        if let Some(insert) = result.insert {
            let plan = self.client.post(["plans"], &self.request(&insert)).await?;
            return self.run(&insert, plan, interrupt).await;
        } else if result.columns.is_empty() {
            return Ok(Ending::Silent);
        }
        output::print_rows(self.format, &Rows { columns: result.columns, rows: result.rows }).map(|()| Ending::Answered)
    }

    async fn run(&self, sql: &str, mut plan: ScriptPlan, interrupt: &Interrupt) -> Result<Ending, Failure> {
        std::mem::take(&mut plan.warnings).into_iter().for_each(|warning| diagnostic::warn(&warning.into(), None));
        for Shown { columns, rows } in std::mem::take(&mut plan.shown) {
            output::print_rows(self.format, &Rows { columns, rows })?;
        }
        let stopped = !plan.jobs.is_empty()
            && cluster::run_statement(&self.client, self.request(sql), plan, self.format, interrupt.requested())
                .await?;
        Ok(if stopped { Ending::Stopped } else { Ending::Answered })
    }

    /// Shows the cluster's refusal at its place in the input.
    async fn refused(&mut self, problem: Problem, script: &Script, statement: &Statement) -> Failure {
        let start = statement.span().start;
        let span = problem.span.map(|span| Span { start: start + span.start, end: start + span.end });
        let may_be_earlier = span.is_none() && problem.kind == ProblemKind::Invalid;
        let error = span.into_iter().fold(Problem { span: None, ..problem }.into(), freshet_data::Error::at);
        let failure = script.show(error, statement);
        if may_be_earlier {
            self.forget_what_fails().await;
        }
        failure
    }

    /// What a temporary view reads, or the database in use, may have been dropped since. Every statement would then fail.
    async fn forget_what_fails(&mut self) {
        for earlier in std::mem::take(&mut self.earlier.context) {
            match self.client.post::<ScriptPlan>(["plans"], &self.request(&earlier)).await {
                Err(Problem { kind: ProblemKind::Invalid, span: Some(_), .. }) => {
                    note(format!("This no longer holds, and is forgotten: {}", freshet_sql::redact(&earlier)))
                }
                _ => self.earlier.context.push(earlier),
            }
        }
    }
}

fn tell_users(CatalogChange { kind, path, used_by, .. }: &CatalogChange) {
    for user in used_by {
        let effect = user.affected.as_deref().unwrap_or("is not affected");
        let line = format!("The {} \"{}\" uses {kind} \"{path}\", and {effect}.", user.kind, user.name);
        note(crate::output::plain(&line));
    }
}
