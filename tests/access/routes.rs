//! Every route that the served description has, with every kind of caller, and from other sites.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{ENDLESS, User, api, request, send};
use crate::cluster::rig::Rig;
use crate::support::cluster::TOKEN;
use crate::support::wait_until;

const ROLES: [&str; 3] = ["viewer", "developer", "admin"];

/// The least role that may call each route.
const ROUTES: &str = "
    viewer     GET alerts
    admin      GET audit
    viewer     GET catalog
    developer  POST catalog/statements
    developer  POST check
    viewer     GET connectors
    viewer     GET findings
    viewer     GET jobs
    developer  POST jobs
    viewer     GET jobs/{name}
    developer  POST jobs/{name}/cancel
    viewer     GET jobs/{name}/checkpoints
    viewer     GET jobs/{name}/diff
    viewer     GET jobs/{name}/findings
    viewer     GET jobs/{name}/graph
    viewer     GET jobs/{name}/logs
    developer  POST jobs/{name}/profile
    developer  POST jobs/{name}/rate-limit
    developer  POST jobs/{name}/rescale
    developer  POST jobs/{name}/restore
    developer  POST jobs/{name}/savepoint
    viewer     GET jobs/{name}/series
    developer  POST jobs/{name}/start
    developer  POST jobs/{name}/stop
    developer  POST jobs/{name}/switch
    developer  POST jobs/{name}/upgrade
    viewer     GET jobs/{name}/versions
    viewer     GET jobs/{name}/versions/{version}
    viewer     GET jobs/{name}/watch
    viewer     GET lineage
    developer  POST modules
    viewer     GET notebooks
    developer  POST notebooks
    viewer     GET notebooks/{id}
    developer  PUT notebooks/{id}
    developer  DELETE notebooks/{id}
    viewer     GET openapi.json
    developer  POST plans
    developer  POST previews
    developer  POST queries
    viewer     GET rates
    viewer     GET rules
    developer  PUT rules/{name}
    developer  DELETE rules/{name}
    viewer     GET teams
    admin      PUT teams/{name}
    admin      DELETE teams/{name}
    admin      GET tokens
    admin      POST tokens
    admin      DELETE tokens/{name}
    viewer     GET webhooks
    admin      PUT webhooks/{name}
    admin      DELETE webhooks/{name}
    admin      POST webhooks/{name}/test
    viewer     GET whoami
    viewer     GET words
    developer  POST words
    viewer     GET workers";

/// The other routes that are not `GET` must be in the audit log.
const UNRECORDED: [&str; 5] = ["POST check", "POST plans", "POST previews", "POST words", "PUT notebooks/{id}"];

struct Route {
    method: String,
    template: String,
    role: &'static str,
}

impl Route {
    fn action(&self) -> String {
        format!("{} {}", self.method, self.template)
    }

    /// With `name` for the thing that it is about, and an empty object for its body.
    fn request(&self, rig: &Rig, name: &str) -> reqwest::RequestBuilder {
        let path = self.template.replace("{name}", name).replace("{id}", "1").replace("{version}", "1");
        let request = api(rig, &self.method, &path);
        if self.method == "GET" { request } else { request.json(&json!({})) }
    }
}

/// The routes that the coordinator describes, each of which must be in [`ROUTES`] with the role that it is said to need.
fn routes(rig: &Rig) -> Vec<Route> {
    let rows = ROUTES.lines().filter_map(|line| line.trim().split_once(' '));
    let mut expected: BTreeMap<_, _> = rows.map(|(role, action)| (action.trim(), role)).collect();
    let description = send(api(rig, "GET", "openapi.json").bearer_auth(TOKEN)).body;
    let mut routes = Vec::new();
    for (path, operations) in description["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let template = path.strip_prefix("/api/v1/").unwrap().to_owned();
            let route = Route { method: method.to_uppercase(), template, role: "" };
            let role = expected.remove(route.action().as_str());
            let role = role.unwrap_or_else(|| panic!("{} needs a row in {}", route.action(), file!()));
            assert_eq!(operation["security"], json!([{"token": [role]}]), "{}", route.action());
            routes.push(Route { role, ..route });
        }
    }
    assert!(expected.is_empty(), "no longer served: {expected:?}");
    routes
}

#[test]
fn every_route_lets_in_exactly_the_roles_that_it_should() {
    let rig = Rig::start(1, &[]);
    let users = ROLES.map(|role| User::new(&rig, role, role, &[]));
    let [revoked, expired] = [("revoked", "1h"), ("expired", "1ms")]
        .map(|(name, lifetime)| User::new(&rig, name, "admin", &["--expires-in", lifetime]).token);
    rig.client.run(&["token", "revoke", "revoked"]).succeeded();
    let nearly = format!("{}x", &users[2].token[..users[2].token.len() - 1]);
    let (routes, rank) = (routes(&rig), |role| ROLES.iter().position(|&other| other == role).unwrap());

    for route in &routes {
        let call = |token: &str| send(route.request(&rig, "absent").bearer_auth(token));
        assert_eq!(send(route.request(&rig, "absent")).status, 401, "{} without a token", route.action());
        for token in ["wrong", &nearly, &revoked, &expired] {
            assert_eq!(call(token).status, 401, "{} with {token}", route.action());
        }
        for (role, token) in ROLES.into_iter().zip(users.iter().map(|user| &*user.token)).chain([("admin", TOKEN)]) {
            let reply = call(token);
            let expected: &[u16] = if rank(role) < rank(route.role) { &[403] } else { &[200, 400, 404, 409, 422] };
            let is_right = expected.contains(&reply.status) && reply.body["message"] != "there is no such route";
            assert!(is_right, "{} as {role}: {} {}", route.action(), reply.status, reply.body);
        }
    }

    let scrape = |token: &str| send(request(&rig.client.coordinators, "GET", "/metrics").bearer_auth(token)).status;
    assert_eq!(["", "wrong", &revoked, &expired].map(scrape), [401; 4]);
    assert_eq!(users.each_ref().map(|user| scrape(&user.token)), [200; 3]);

    let entries = rig.client.json(&["audit", "--who", "viewer", "--outcome", "refused", "--limit", "1000"]).unwrap();
    let recorded: Vec<_> = entries.as_array().unwrap().iter().rev().map(|entry| entry["action"].clone()).collect();
    let changes = routes.iter().filter(|route| route.method != "GET").map(Route::action);
    assert_eq!(
        recorded,
        Vec::from_iter(changes.filter(|action| !UNRECORDED.contains(&action.as_str())).map(Value::from))
    );
}

#[test]
fn no_route_lets_a_developer_change_the_job_of_another_team() {
    let rig = Rig::start(1, &[]);
    let (red, blue) = (User::with_team(&rig, "red", "none"), User::with_team(&rig, "blue", "none"));
    let teamless = User::new(&rig, "loner", "developer", &[]);
    red.submit("orders", ENDLESS, &[]).succeeded();
    let before = rig.client.json(&["status", "orders"]);
    for route in routes(&rig).iter().filter(|route| route.template.starts_with("jobs/")) {
        // The second name is the same, escaped.
        for (user, name) in [(&blue, "orders"), (&blue, "%6Frders"), (&teamless, "orders")] {
            let reply = send(route.request(&rig, name).bearer_auth(&user.token));
            assert_eq!(reply.status == 403, route.method != "GET", "{}: {}", route.action(), reply.body);
        }
    }
    assert_eq!(rig.client.json(&["status", "orders"]), before);
}

#[test]
fn no_route_serves_a_page_of_another_site() {
    let rig = Rig::start(1, &[]);
    let (own, foreign) = (format!("http://{}", rig.client.coordinators), "http://elsewhere.example");
    for route in routes(&rig) {
        let (plain, action) = (|| route.request(&rig, "absent"), route.action());
        let known = || plain().bearer_auth(TOKEN);
        let mut cases = vec![
            (plain().header("cookie", format!("token={TOKEN}; Authorization=Bearer {TOKEN}")), 401),
            (plain().query(&[("token", TOKEN), ("access_token", TOKEN)]), 401),
            (known().header("origin", foreign), 403),
            (known().header("origin", "null"), 403),
            (known().header("origin", format!("{own}0")), 403),
            (known().header("sec-fetch-site", "cross-site"), 403),
            (known().header("sec-fetch-site", "same-site"), 403),
            (api(&rig, "OPTIONS", &route.template.replace(['{', '}'], "")).header("origin", foreign), 405),
        ];
        for form in ["text/plain", "application/x-www-form-urlencoded", "multipart/form-data; boundary=a"] {
            let headers = [(reqwest::header::CONTENT_TYPE, form.parse().unwrap())].into_iter().collect();
            cases.extend((route.method != "GET").then(|| (known().headers(headers), 415)));
        }
        for (case, (request, status)) in cases.into_iter().enumerate() {
            let reply = send(request);
            assert_eq!(reply.status, status, "{action}, case {case}: {}", reply.body);
            assert_guarded(&reply.headers);
        }
        let reply = send(known().header("origin", &own));
        assert!(![401, 403, 415].contains(&reply.status), "{action} from the console: {}", reply.body);
        assert_guarded(&reply.headers);
    }
    for path in ["/", "/healthz", "/readyz", "/console/absent.js"] {
        assert_guarded(&send(request(&rig.client.coordinators, "GET", path).header("origin", foreign)).headers);
    }
}

#[track_caller]
fn assert_guarded(headers: &reqwest::header::HeaderMap) {
    let text = |name: &str| headers[name].to_str().unwrap();
    assert!(headers.keys().all(|name| !name.as_str().starts_with("access-control-") && name != "set-cookie"));
    assert!(
        ["default-src 'none'", "frame-ancestors 'none'"]
            .iter()
            .all(|part| text("content-security-policy").contains(part))
    );
    assert_eq!([text("x-content-type-options"), text("cross-origin-resource-policy")], ["nosniff", "same-origin"]);
    assert!(text("cache-control").starts_with("no-"));
}

#[test]
fn only_the_token_of_the_cluster_opens_what_workers_use() {
    let rig = Rig::start(1, &[1]);
    wait_until("the worker is ready", || send(request(&rig.workers[0].0, "GET", "/readyz")).status == 200);
    for role in ROLES {
        let user = User::new(&rig, role, role, &[]);
        let calls =
            [(&rig.client.coordinators, "/freshet.Control/Attend"), (&rig.workers[0].0, "/freshet.Data/Exchange")];
        for (address, path) in calls {
            assert_eq!(send(request(address, "POST", path).bearer_auth(&user.token)).status, 401, "{role} at {path}");
        }
        let (listen, data) = (crate::support::cluster::free_address(), rig.folder().to_str().unwrap());
        super::assert_refused(
            user.run(&["worker", "--listen", &listen, "--data-dir", data]),
            "a named one will not do",
        );
    }
    assert_eq!(rig.client.json(&["workers"]).unwrap().as_array().unwrap().len(), 1);
}
