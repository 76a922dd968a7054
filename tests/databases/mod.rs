//! The `jdbc` connector, its catalog and change capture, against real servers.
//!
//! A server takes seconds to start, so each runs all the cases, every one in a database of its own.
//! `DATABASE_CASE=name` runs only those whose names contain that.

mod capture;
mod chaos;
mod direct;
mod jdbc;
mod previews;
mod refusals;
mod shared;
mod slots;
mod types;
mod unlogged;

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::support::database::{Database, Engine, Server};
use crate::support::{Finished, Process, fold, poll, run_script, start_script};

macro_rules! cases {
    ($($module:ident::$case:ident),* $(,)?) => { [$((stringify!($case), $module::$case as fn(&Database))),*] };
}

fn run_cases(engine: Engine) {
    let cases = cases![
        types::every_type_survives_every_way,
        types::timestamps_follow_the_time_zone,
        jdbc::filters_lose_no_rows,
        jdbc::a_scan_may_have_more_ranges_than_the_server_has_connections,
        jdbc::a_scan_goes_on_from_any_row,
        jdbc::lookups_match_keys_exactly,
        jdbc::parallel_writers_end_with_the_last_changes,
        jdbc::keys_that_meet_in_one_row_lose_nothing,
        jdbc::an_earlier_runs_writer_is_fenced,
        jdbc::a_catalog_shows_the_tables,
        shared::a_shared_catalog_keeps_its_password,
        capture::a_restore_anywhere_has_no_gap_or_repeat,
        capture::patterns_and_metadata,
        capture::a_retraction_has_its_rows_metadata,
        capture::startup_modes,
        capture::columns_may_come_and_go,
        capture::what_only_postgres_has,
        slots::a_run_without_a_storage_drops_its_slot_however_it_ends,
        slots::queries_drop_their_slots_and_named_jobs_keep_their_own,
        slots::a_slot_that_another_job_has_made_anew_is_not_dropped,
        previews::a_preview_leaves_a_capture_alone,
        refusals::tables_that_do_not_match,
        refusals::tls_checks_the_server,
        refusals::changes_without_rows,
        unlogged::an_alter_that_changes_values_is_noticed,
        unlogged::partitions_that_come_and_go_are_noticed,
        unlogged::a_replica_that_logs_nothing_is_refused,
        refusals::a_lost_log,
        refusals::a_server_that_is_not_set_up,
    ];
    let (server, only) = (Server::new(engine), std::env::var("DATABASE_CASE").unwrap_or_default());
    let fails = |(name, case): &(&str, fn(&Database))| {
        catch_unwind(AssertUnwindSafe(|| case(&server.create_database(name)))).is_err()
    };
    let failed: Vec<_> =
        cases.into_iter().filter(|(name, _)| name.contains(&only)).filter(fails).map(|(name, _)| name).collect();
    assert!(failed.is_empty(), "these failed: {failed:?}");
}

#[test]
fn postgres() {
    run_cases(Engine::Postgres);
}

#[test]
fn mariadb() {
    run_cases(Engine::Mariadb);
}

#[test]
fn mysql() {
    run_cases(Engine::Mysql);
}

fn run(script: &str) -> Finished {
    run_script(&std::env::temp_dir(), script, &[])
}

/// The sorted rows of a script's one query.
#[track_caller]
fn query(script: &str) -> Vec<String> {
    run(script).succeeded().table().into_iter().map(String::from).collect()
}

#[track_caller]
fn assert_refused(finished: Finished, expected: &[&str]) {
    assert!(finished.code.is_some_and(|code| code != 0), "{finished:?}");
    for part in expected {
        assert!(finished.stderr.contains(part), "no {part:?} in {}", finished.stderr);
    }
    assert!(!finished.stderr.contains(crate::support::database::PASSWORD), "{}", finished.stderr);
}

/// An endless query.
struct Following(Process);

impl Following {
    fn start(script: &str) -> Self {
        let script = format!("SET 'execution.checkpointing.interval' = '200 ms'; {script}");
        Self(start_script(&std::env::temp_dir(), &script, &[]))
    }

    /// Waits until its changes come to these rows. A retraction of a row that is not there fails.
    #[track_caller]
    fn reaches(&mut self, expected: &[impl AsRef<str>]) {
        let (mut expected, mut rows): (Vec<_>, Vec<String>) =
            (expected.iter().map(AsRef::as_ref).collect(), Vec::new());
        expected.sort_unstable();
        poll(|| {
            let output = self.0.stdout();
            let whole = output.split_inclusive('\n').skip(1).filter_map(|line| line.strip_suffix('\n'));
            rows = fold(whole)
                .unwrap_or_else(|fault| panic!("{fault} in {output:.4000}"))
                .into_iter()
                .map(String::from)
                .collect();
            rows.sort_unstable();
            (rows == expected || self.0.has_exited()).then_some(())
        });
        assert_eq!(rows, expected, "{}", self.0.stderr());
    }
}
