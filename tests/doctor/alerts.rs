//! Rules and webhooks, with a small web server at the other end.

use super::*;
use crate::support::service::{Service, ok, status};

impl Clinic {
    #[track_caller]
    fn set(&self, arguments: &str) {
        self.client.run(&arguments.split('|').collect::<Vec<_>>()).succeeded();
    }
}

/// What has been posted, as the rule or the kind of finding, and the status.
fn posts(hook: &Service) -> Vec<String> {
    let post = |body: Value| {
        let cause = body["rule"].as_str().or(body["finding"]["kind"].as_str()).unwrap_or("-");
        format!("{cause} {}", body["status"].as_str().unwrap())
    };
    hook.requests().iter().map(|request| post(serde_json::from_str(&request.body).unwrap())).collect()
}

#[track_caller]
fn wait_for_posts(hook: &Service, expected: &[&str]) {
    poll(|| (posts(hook).len() >= expected.len()).then_some(()));
    assert_eq!(posts(hook), expected);
}

#[test]
fn findings_and_rules_fire_once_and_resolve_also_over_a_change_of_leader() {
    let mut clinic = Clinic::open(&[]);
    let [findings, metrics, logs, other] = [(); 4].map(|()| Service::new(|_| ok("")));
    let (shaky, silent) =
        (Service::new(|all| status(if all.len() < 3 { "503 Busy" } else { "200 OK" })), Service::new(|_| status("")));
    for (name, hook, options) in [
        ("a-silent", &silent, ""),
        ("findings", &findings, "|--min-severity|critical"),
        ("shaky", &shaky, ""),
        ("metrics", &metrics, "|--no-findings"),
        ("logs", &logs, "|--jobs|none"),
        ("other", &other, "|--jobs|other-*"),
    ] {
        clinic.set(&format!("webhooks|set|{name}|--url|{}{options}", hook.url));
    }
    clinic.set("rules|set|fast|--metric|rows_read_per_second > 50|--for|1s|--jobs|c*y|--webhook|metrics");
    clinic.set("rules|set|never|--metric|restarts >= 100");
    clinic.set("rules|set|noisy|--log-level|info|--pattern|^failed.*seven|--within|3s|--webhook|logs");
    let numbers = clinic.folder_with("numbers", "seven\n");
    clinic.submit(
        "broken",
        1,
        &(watched("numbers (k BIGINT)", &numbers) + "INSERT INTO sink SELECT k, k FROM numbers;"),
    );
    clinic.submit("copy", 1, &(events("orders", 500, "") + "INSERT INTO sink SELECT id, k FROM orders;"));

    wait_for_posts(&findings, &["failed firing"]);
    wait_for_posts(&metrics, &["fast firing"]);
    wait_for_posts(&shaky, &["failed firing"; 3]);
    wait_for_posts(&logs, &["noisy firing", "noisy resolved"]);
    let firing = clinic.client.json(&["alerts"]).unwrap();
    assert_eq!([&firing[0]["job"], &firing[1]["job"], &firing[2]], [&"broken".into(), &"copy".into(), &Value::Null]);

    let moved = Service::new(|_| ok(""));
    clinic.set(&format!("webhooks|set|shaky|--url|{}", moved.url));
    wait_until("a webhook that has moved is told anew", || posts(&moved).contains(&"failed firing".to_owned()));

    clinic.start_coordinator();
    assert_eq!(clinic.client.json(&["rules"]).unwrap()[0]["description"], "rows_read_per_second > 50 for 1 s");
    clinic.client.run(&["cancel", "copy"]).succeeded();
    std::fs::write(numbers.join("first.csv"), "7\n").unwrap();
    clinic.client.run(&["start", "broken"]).succeeded();
    wait_for_posts(&metrics, &["fast firing", "fast resolved"]);
    wait_for_posts(&findings, &["failed firing", "failed resolved"]);
    let resolved: Value = serde_json::from_str(&findings.requests()[1].body).unwrap();
    assert!(resolved["id"] == firing[0]["id"] && resolved["resolved_at"].is_string(), "{resolved}");
    assert_eq!((posts(&other).len(), posts(&silent).is_empty()), (0, false));
}

#[test]
fn a_webhook_keeps_its_secrets_and_follows_no_redirect() {
    let (clinic, elsewhere) = (Clinic::open(&[]), Service::new(|_| ok("")));
    let redirect = format!("307 Temporary Redirect\r\nlocation: {}", elsewhere.url);
    let hook = Service::new(move |all| if all.len() == 1 { ok("") } else { status(&redirect) });
    clinic.set(&format!("webhooks|set|chat|--url|{}/hunter2?k=hunter3|--header|X-Key: hunter4", hook.url));
    clinic.set("webhooks|test|chat");
    let request = hook.requests().remove(0);
    assert_eq!((&request.line[..], &request.headers["x-key"][..]), ("POST /hunter2?k=hunter3", "hunter4"));
    assert_eq!(posts(&hook), ["- test"]);

    let redirected = clinic.client.run(&["webhooks", "test", "chat"]);
    assert!(redirected.code == Some(1) && redirected.stderr.contains("redirects are not followed"), "{redirected:?}");
    assert!(elsewhere.requests().is_empty());
    clinic.set(&format!("webhooks|set|closed|--url|http://{}/hunter5", free_address()));
    let refused = clinic.client.run(&["webhooks", "test", "closed"]);
    assert_eq!(refused.code, Some(1));
    let listed = clinic.client.json(&["webhooks"]).unwrap();
    assert_eq!((&listed[0]["origin"], &listed[0]["headers"][0]), (&hook.url.as_str().into(), &"X-Key".into()));
    let audit = clinic.client.json(&["audit"]).unwrap();
    let shown = format!("{listed}{audit}{redirected:?}{refused:?}{}", clinic.coordinator.as_ref().unwrap().stderr());
    assert!(!shown.contains("hunter"), "{shown}");

    clinic.set("rules|set|lagging|--metric|lag>1e6|--webhook|chat");
    for (arguments, code, says) in [
        ("webhooks|remove|chat", 1, "rule \"lagging\" posts to"),
        ("webhooks|set|x|--url|ftp://hunter2", 2, "http://"),
        ("webhooks|set|x|--url|http://localhost|--header|Bearer hunter2", 2, "Name: value"),
        ("rules|set|x|--metric|lag > 1|--webhook|chats", 1, "did you mean \"chat\""),
        ("rules|set|x|--metric|lags > 1", 2, "`lag`"),
        ("rules|set|x|--log-level|warn|--pattern|(", 2, "unclosed group"),
        ("rules|set|x|--log-level|warn|--count|0", 2, "from 1 to"),
        ("rules|set|a b|--metric|lag > 1", 2, "letters"),
        ("rules|remove|x", 1, "no rule named"),
    ] {
        let finished = clinic.client.run(&arguments.split('|').collect::<Vec<_>>());
        assert!(finished.code == Some(code) && finished.stderr.contains(says), "{arguments}: {finished:?}");
        assert!(!finished.stderr.contains("hunter"), "{finished:?}");
    }
    clinic.set("rules|remove|lagging");
    clinic.set("webhooks|remove|chat");
    assert_eq!(clinic.client.json(&["webhooks"]).unwrap()[0]["name"], "closed");
}
