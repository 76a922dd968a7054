use std::net::TcpStream;

use super::*;
use crate::chaos::proxy::Proxy;
use crate::support::cluster::{Client, coordinator, free_address};
use crate::support::minio::minio;
use crate::support::site::Site;

fn warehouse() -> Warehouse {
    let (folder, address) = (tempfile::tempdir().unwrap(), free_address());
    let server = Process::spawn(&mut minio(folder.path(), &address));
    let is_ready = || {
        let mut stream = TcpStream::connect(&address)?;
        write!(stream, "GET /minio/health/cluster HTTP/1.0\r\nhost: {address}\r\n\r\n")?;
        std::io::read_to_string(stream).map(|answer| answer.contains(" 200 "))
    };
    wait_until("MinIO is ready", || is_ready().unwrap_or(false));
    Warehouse { folder, root: "s3://freshet".into(), server: Some((server, address)) }
}

#[test]
#[ignore = "needs minio on the PATH; scripts/test installs it and runs this"]
fn all_that_holds_for_a_folder_holds_on_s3() {
    let warehouse = warehouse();
    hours_are_committed_whole_and_once(&warehouse, "parquet");
    overwrite_replaces_what_it_names_or_writes(&warehouse);
    a_watched_table_gives_each_file_once_across_a_stop(&warehouse);
}

#[test]
#[ignore = "needs minio on the PATH; scripts/test installs it and runs this"]
fn large_objects_go_up_in_parts_and_come_down_in_ranges() {
    let warehouse = Warehouse { root: "s3a://freshet/50% é".into(), ..warehouse() };
    for format in ["json", "parquet"] {
        let table = warehouse.table(format, "(n INT, padding STRING)", format, ", 'auto-compaction' = 'true'");
        let script = format!(
            "{BATCH} {table}
             CREATE TABLE g (n INT, padding STRING) WITH ('connector' = 'datagen', 'rows-per-second' = '100000000',
               'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '20000', 'fields.padding.length' = '1000');
             INSERT INTO {format} SELECT * FROM g;
             SELECT COUNT(*), SUM(n), SUM(CHAR_LENGTH(padding)) FROM {format};"
        );
        assert_eq!(warehouse.query(&script), ["20000 200010000 20000000"]);
        let in_order = format!("{table} SELECT n FROM {format} WHERE MOD(n, 10000) = 0;");
        assert_eq!(warehouse.query(&in_order), ["10000", "20000"]);
    }
    let missing = Warehouse { root: "s3://no-such-bucket".into(), ..warehouse };
    for statement in ["SELECT * FROM t;", "INSERT INTO t VALUES (1);"] {
        let failed = missing.run(&(missing.table("t", "(n INT)", "csv", "") + statement));
        assert!(failed.code == Some(1) && failed.stderr.contains("s3://no-such-bucket/t"), "{failed:?}");
    }
}

#[test]
#[ignore = "needs minio on the PATH; scripts/test installs it and runs this"]
fn an_upload_that_is_cancelled_leaves_no_parts() {
    let warehouse = warehouse();
    let (folder, line) = (warehouse.folder.path(), Proxy::to(&warehouse.server.as_ref().unwrap().1));
    let through_line = |command: &mut std::process::Command| _ = use_s3(command, &line.address);
    let site = Site::start(folder, "s3://freshet/cluster", through_line, through_line);
    line.set_delay(std::time::Duration::from_millis(20));
    let script = "SET 'execution.checkpointing.interval' = '1 h';
        CREATE TABLE g (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '1000');
        CREATE TABLE nowhere (s STRING) WITH ('connector' = 'blackhole');
        INSERT INTO nowhere SELECT DISTINCT REPEAT(CAST(n AS STRING), 1000) FROM g;";
    site.client.submit("job", script, &["--parallelism=1"]).succeeded();
    site.client.wait_for_status("job", |status| status["rows_read"].as_u64() > Some(2000));
    let _saving = Process::spawn(&mut site.client.command(&["savepoint", "job"]));
    // MinIO keeps an upload's folder inside one for its object. Only one with an `xl.meta` is open.
    let uploads = || {
        let objects = std::fs::read_dir(folder.join("drive/.minio.sys/multipart")).unwrap().flatten();
        let uploads = objects.filter_map(|object| object.path().read_dir().ok()).flatten().flatten();
        uploads.filter(|upload| upload.path().join("xl.meta").exists()).count()
    };
    wait_until("an upload has begun", || uploads() > 0);
    site.client.run(&["cancel", "job"]).succeeded();
    wait_until("it has been aborted", || uploads() == 0);
    let mut stored =
        std::fs::read_dir(folder.join("drive/freshet/cluster/jobs/job/state")).into_iter().flatten().flatten();
    assert!(!stored.any(|file| file.file_name().to_string_lossy().ends_with(".sst")), "it was completed");
}

#[test]
#[ignore = "needs minio on the PATH; scripts/test installs it and runs this"]
fn a_job_cannot_touch_the_clusters_own_storage() {
    let warehouse = warehouse();
    let (folder, store) = (warehouse.folder.path(), &warehouse.server.as_ref().unwrap().1);
    let client = Client { coordinators: free_address() };
    let _coordinator = Process::spawn(use_s3(&mut coordinator("s3://freshet/cluster", &client.coordinators), store));
    let mut worker = client.worker(&free_address(), 2, &folder.join("data"), &folder.join("allowed"));
    let _worker = Process::spawn(use_s3(&mut worker, store));
    wait_until("the worker has joined", || client.json(&["workers"]).is_some_and(|workers| workers[0].is_object()));
    let (read, write) = ("INSERT INTO nowhere SELECT * FROM t", "INSERT INTO t VALUES ('x')");
    let overwrite = &format!("{BATCH} INSERT OVERWRITE t VALUES ('x')");
    let jobs = [
        ("s3://freshet/cluster/jobs", read, false),
        ("s3a://freshet/cluster", write, false),
        ("s3://freshet", read, false),
        ("s3://freshet", overwrite, false),
        ("s3://freshet/cluster-output", write, true),
        ("s3://freshet/cluster-output", read, true),
    ];
    for (number, (path, statement, allowed)) in jobs.into_iter().enumerate() {
        let script = format!(
            "CREATE TABLE t (line STRING) WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = 'raw');
             CREATE TABLE nowhere (line STRING) WITH ('connector' = 'blackhole'); {statement};"
        );
        let job = client.submit(&format!("job-{number}"), &script, &["--parallelism", "1", "--wait"]);
        let refused = job.stderr.contains("belongs to the cluster itself");
        assert_eq!((job.code == Some(0), refused), (allowed, !allowed), "{path}, {statement}: {job:?}");
    }
}
