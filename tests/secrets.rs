//! Secrets reach connectors, and nothing that is shown or stored.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::site::Site;
use crate::support::{Process, files_under, freshet, run_script};

const SCRIPT: &str = "
    CREATE TABLE shown (n INT) WITH ('connector' = 'print', 'print-identifier' = '${secret:first}-${secret:second.one}',
      'standard-error' = '${secret:NO}');
    INSERT INTO shown VALUES (1);";

#[test]
fn secrets_come_from_the_folder_or_the_environment_and_are_never_stored() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("first"), "\u{feff}from-a-file\r\n").unwrap();
    let mut command = freshet();
    command.current_dir(&folder).args(["run", "-", "--storage", "state", "--set", "parallelism.default=1"]);
    command.env("FRESHET_SECRETS_DIR", folder.path()).env("FRESHET_SECRET_SECOND_ONE", "from-a-variable");
    let finished = Process::with_input(command.env("FRESHET_SECRET_NO", "false"), SCRIPT).finish().succeeded();
    assert_eq!(finished.stdout, "from-a-file-from-a-variable> +I[1]\n");
    for file in files_under(&folder.path().join("state")) {
        assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap()).contains("from-a-"), "{}", file.display());
    }
}

#[test]
fn planning_reads_no_secret_and_a_missing_one_is_named() {
    Process::with_input(freshet().args(["check", "-"]), SCRIPT).finish().succeeded();
    let folder = tempfile::tempdir().unwrap();
    let failed = Process::with_input(freshet().env("first", "x").args(["run", "-"]), SCRIPT).finish();
    assert_eq!(failed.code, Some(1));
    assert!(
        failed.stderr.contains("no secret \"first\"") && failed.stderr.contains("FRESHET_SECRET_FIRST"),
        "{failed:?}"
    );
    let outside = run_script(folder.path(), &SCRIPT.replace("secret:first", "secret:../first"), &[]);
    assert!(outside.code == Some(2) && outside.stderr.contains("names a secret wrongly"), "{outside:?}");
}

#[test]
fn an_error_that_quotes_a_secret_hides_it() {
    let mut command = freshet();
    command
        .args(["run", "-"])
        .envs(["FIRST", "SECOND_ONE", "NO"].map(|name| (format!("FRESHET_SECRET_{name}"), "hunter2")));
    let failed = Process::with_input(&mut command, SCRIPT).finish();
    assert!(failed.stderr.contains("not '******'") && !failed.stderr.contains("hunter2"), "{failed:?}");
}

#[test]
fn a_syntax_error_in_a_password_does_not_show_it() {
    for value in ["hunter2", "'a'hunter2'b'"] {
        let script = format!("CREATE TABLE t (n INT) WITH ('connector' = 'jdbc', 'password' = {value});");
        let failed = Process::with_input(freshet().args(["check", "-"]), &script).finish();
        assert!(
            failed.stderr.contains("one text in single quotes") && !failed.stderr.contains("hunter2"),
            "{failed:?}"
        );
    }
}

#[test]
fn a_literal_password_is_shown_nowhere_and_stored_only_where_other_users_cannot_read() {
    let folder = tempfile::tempdir().unwrap();
    let (path, site) = (folder.path(), Site::plain(folder.path()));
    // No row passes the filter, so nothing is ever posted.
    let script = |password: &str| {
        format!(
            "SET 'execution.checkpointing.interval' = '100 ms';
             CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '10', 'fields.n.min' = '1');
             CREATE TABLE hook (n INT) WITH ('connector' = 'http', 'url' = 'http://{}/hook', 'format' = 'json',
               'http.sink.header.Authorization' = 'Bearer {password}');
             INSERT INTO hook SELECT n FROM numbers WHERE n < 0;",
            crate::support::cluster::free_address()
        )
    };
    let first = script("hunter2-old");
    site.launch("job", &first);
    let upgraded =
        Process::with_input(&mut site.client.command(&["upgrade", "job", "-"]), &first.replace("-old", "-new"));
    let mut shown = format!("{:?}", upgraded.finish().succeeded());
    let inspect = format!("inspect {}/storage/jobs/job", path.display());
    let commands =
        "savepoint job; status job; checkpoints job; history job; diff job 1 2; tune job; lineage; logs job; audit";
    for command in commands.split("; ").chain([inspect.as_str()]) {
        shown += &format!("{:?}", site.client.run(&Vec::from_iter(command.split(' '))).succeeded());
    }
    site.client.run(&["stop", "job"]).succeeded();
    assert!(!(shown + &site.coordinator.stderr() + &site.worker.stderr()).contains("hunter2"));

    let holds_it =
        |file: &std::path::PathBuf| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).contains("hunter2");
    let holders: Vec<_> = files_under(&path.join("storage")).into_iter().filter(holds_it).collect();
    assert!(
        holders.len() == 2 && holders.iter().all(|file| file.parent().unwrap().ends_with("definitions")),
        "{holders:?}"
    );
    run_script(path, "SELECT 1", &["--storage", "storage"]).succeeded();
    for private in ["jobs", "documents", "savepoints", "modules", "audit", "script"] {
        assert_eq!(path.join("storage").join(private).metadata().unwrap().permissions().mode() & 0o7, 0, "{private}");
    }
}
