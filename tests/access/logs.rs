//! What a process logs, and what of that is read for a job.

use std::fs;
use std::io::Write;
use std::net::TcpListener;

use serde_json::Value;

use super::{ENDLESS, assert_refused};
use crate::cluster::rig::Rig;
use crate::support::cluster::free_address;
use crate::support::{Process, wait_until};

fn lines(rig: &Rig, job: &str, level: &str) -> Vec<Value> {
    let printed = rig.client.run(&["logs", job, "--level", level, "--output", "json"]).succeeded().stdout;
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn wait_for_line(rig: &Rig, job: &str, text: &str) -> Value {
    let has_text = |line: &Value| line["message"].as_str().unwrap().contains(text);
    let line = crate::support::poll(|| lines(rig, job, "debug").into_iter().find(has_text));
    line.unwrap_or_else(|| panic!("no {text:?} in {:#?}", lines(rig, job, "debug")))
}

#[test]
fn the_log_of_a_job_tells_its_story_and_no_other() {
    let mut rig = Rig::start(1, &[2]);
    rig.client.submit("job", ENDLESS, &["--parallelism=1"]).succeeded();
    let followed = Process::spawn(&mut rig.client.command(&["logs", "job", "--follow"]));
    rig.wait_for_checkpoint("job", 1);
    assert_refused(rig.client.submit("other", "SELECT 1 / n FROM (VALUES 1, 0) AS t (n)", &[]), "zero");
    let (first, _) = rig.workers.pop().unwrap();
    wait_for_line(&rig, "job", "the cluster has no workers");
    rig.add_worker(1);
    rig.wait_for_checkpoint("job", 1);
    rig.client.run(&["stop", "job"]).succeeded();

    let all = rig.client.run(&["logs", "job"]).succeeded().stdout;
    let (start, lost) =
        (format!("checkpoint 0 in 1 slots, on {first}"), format!("restarting: lost the worker at {first}"));
    let story = ["submitted", &start, "running", &lost, &rig.workers[0].0, "running", "stopped", "cluster done: POST"];
    story.iter().fold(all.as_str(), |rest, part| rest.split_once(part).unwrap_or_else(|| panic!("{part}: {all}")).1);
    assert!(!all.contains("zero"), "{all}");
    wait_until("following has printed the same", || followed.stdout() == all);
    assert_eq!(lines(&rig, "job", "warn").len(), 1);
    assert!(lines(&rig, "other", "error")[0]["message"].as_str().unwrap().contains("zero"));
    assert_refused(rig.client.run(&["logs", "jobs"]), "did you mean \"job\"");
}

#[test]
fn lines_of_tasks_and_connectors_reach_the_leader_as_they_were_meant_and_without_secrets() {
    let rig = Rig::start(1, &[]);
    let password = "a \"quoted\\ password";
    let start = |format: &str, level: &str| {
        let address = free_address();
        let mut worker = rig.client.worker(&address, 2, &rig.folder().join("data"), rig.folder());
        worker.env("FRESHET_LOG_FORMAT", format).env("FRESHET_SECRET_KEY", password);
        (Process::spawn(worker.args(["--log", level, "--label", &format!("format={format}")])), address)
    };
    // A service that is never ready, and quotes the password as it says so.
    let service = TcpListener::bind(free_address()).unwrap();
    let url = format!("http://{}/", service.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in service.incoming().flatten() {
            drop(std::io::Read::read(&mut stream, &mut [0; 4096]));
            drop(write!(stream, "HTTP/1.0 503 Busy\r\n\r\nnot with {password}"));
        }
    });
    let input = rig.folder().join("x\nERROR forged.csv");
    fs::write(&input, "bad\n".repeat(20) + "1\n").unwrap();
    let script = format!(
        "CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', 'path' = '{}', 'format' = 'csv', 'scan.bad-records' = 'skip');
         CREATE TABLE s (n INT) WITH ('connector' = 'http', 'url' = '{url}', 'format' = 'json',
           'http.sink.header.Authorization' = '${{secret:KEY}}');
         INSERT INTO s SELECT n FROM t;",
        input.display()
    );

    for (format, level) in [("text", "info"), ("json", "info"), ("text", "off")] {
        let (job, (worker, address)) = (format!("{format}-{level}"), start(format, level));
        rig.client.submit(&job, &script, &["--parallelism=1", "--require", &format!("format={format}")]).succeeded();
        let line = wait_for_line(&rig, &job, "x\nERROR forged.csv");
        assert_eq!([&line["worker"], &line["level"]], [&address, "warn"]);
        wait_for_line(&rig, &job, "has passed over 20 bad records");
        assert!(wait_for_line(&rig, &job, "a sink will try again")["message"].to_string().contains("not with ******"));
        let (written, printed) = (worker.stderr(), rig.client.run(&["logs", &job]).succeeded().stdout);
        assert!(!written.contains("quoted") && !printed.contains("quoted"), "{written}{printed}");
        assert!(printed.lines().all(|line| line.starts_with("20")), "{printed}");
        match (format, level) {
            (_, "off") => assert_eq!(written, ""),
            ("text", _) => assert!(written.lines().all(|line| line.starts_with("20")) && written.contains("\\nERROR")),
            _ => {
                let written: Vec<Value> = written.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
                assert!(written.iter().any(|own| own["job"] == job && own["message"] == line["message"]));
            }
        }
        rig.client.run(&["cancel", &job]).succeeded();
    }
}
