//! Who may call a cluster, and which files its jobs may use.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::rig::Rig;
use crate::support::cluster::{Client, TOKEN, coordinator, free_address};
use crate::support::{Process, wait_until};

/// The status of an HTTP request.
fn get(address: &str, path: &str, token: Option<&str>) -> Option<u16> {
    let header = token.map(|token| format!("Authorization: Bearer {token}\r\n")).unwrap_or_default();
    let (mut stream, mut response) = (TcpStream::connect(address).ok()?, String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n{header}\r\n").ok()?;
    stream.read_to_string(&mut response).ok()?;
    response.split(' ').nth(1)?.parse().ok()
}

#[test]
fn every_port_needs_the_token_except_for_its_probes() {
    let rig = Rig::start(2, &[1]);
    let (leader, standby) = rig.client.coordinators.split_once(',').unwrap();
    for (address, ready) in [(leader, 200), (standby, 503), (&rig.workers[0].0, 200)] {
        wait_until("it is alive", || get(address, "/healthz", None) == Some(200));
        assert_eq!(get(address, "/readyz", None), Some(ready));
        for path in ["/api/v1/jobs", "/freshet.Control/Attend", "/freshet.Data/Exchange"] {
            assert_eq!([None, Some("wrong")].map(|token| get(address, path, token)), [Some(401); 2], "{address}{path}");
            assert_ne!(get(address, path, Some(TOKEN)), Some(401), "{address}{path}");
        }
    }
    let worker = rig.client.worker(&free_address(), 1, rig.folder(), rig.folder());
    for mut command in [rig.client.command(&["jobs"]), worker] {
        let refused = Process::spawn(command.env("FRESHET_TOKEN", "wrong")).finish();
        assert!(refused.code == Some(1) && refused.stderr.contains("the token was refused"), "{refused:?}");
    }
}

#[test]
fn a_coordinator_without_a_token_makes_one_and_says_where() {
    let (home, client) = (tempfile::tempdir().unwrap(), Client { coordinators: free_address() });
    let mut command = coordinator(home.path().join("storage").to_str().unwrap(), &client.coordinators);
    let process = Process::spawn(command.env_remove("FRESHET_TOKEN").env("HOME", home.path()));
    let file = home.path().join(".local/state/freshet/token");
    wait_until("it leads", || process.stderr().contains("leading"));
    let token = fs::read_to_string(&file).unwrap();
    assert!(process.stderr().contains(file.to_str().unwrap()) && !process.stderr().contains(token.trim()));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o077, 0);
    assert_eq!(client.run(&["jobs"]).code, Some(1));
    Process::spawn(client.command(&["jobs"]).env("FRESHET_TOKEN", token.trim())).finish().succeeded();
}

#[test]
fn jobs_reach_only_allowed_folders_and_never_the_storage() {
    let (rig, elsewhere) = (Rig::start(1, &[1]), tempfile::tempdir().unwrap());
    fs::write(elsewhere.path().join("private.txt"), "private").unwrap();
    for (path, reason) in [(elsewhere.path(), "--allow-path"), (&rig.storage().join("lease"), "the cluster itself")] {
        let options = format!("'connector' = 'filesystem', 'path' = '{}', 'format' = 'raw'", path.display());
        for statement in ["SELECT * FROM t;", "INSERT INTO t VALUES ('text');"] {
            let script = format!("CREATE TABLE t (line STRING) WITH ({options}); {statement}");
            let refused = rig.client.submit("job", &script, &["--wait"]);
            assert!(refused.code == Some(1) && refused.stderr.contains(reason), "{refused:?}");
            assert!(!refused.stdout.contains("+I"));
        }
    }
    assert_eq!(fs::read_dir(elsewhere.path()).unwrap().count(), 1);
}

#[test]
fn a_cluster_runs_over_tls_and_clients_check_its_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let certify = |name: &str| {
        let (certificate, key) = (folder.path().join(format!("{name}.pem")), folder.path().join(format!("{name}.key")));
        let mut openssl = Command::new("openssl");
        openssl
            .args("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=freshet".split(' '));
        openssl.args(["-addext", "subjectAltName=DNS:freshet", "-addext", "basicConstraints=CA:FALSE"]);
        Process::spawn(openssl.arg("-out").arg(&certificate).arg("-keyout").arg(&key)).finish().succeeded();
        (certificate, key)
    };
    let ((certificate, key), (other, _)) = (certify("cluster"), certify("other"));
    let serve = |mut command: Command| {
        command.env("FRESHET_TLS_NAME", "freshet").arg("--tls-cert").arg(&certificate).arg("--tls-key").arg(&key);
        Process::spawn(&mut command)
    };
    let client = Client { coordinators: free_address() };
    let leader = serve(coordinator(folder.path().join("storage").to_str().unwrap(), &client.coordinators));
    let _workers = [0, 1].map(|_| serve(client.worker(&free_address(), 1, folder.path(), folder.path())));
    wait_until("it leads", || leader.stderr().contains("leading"));

    let trusting = ["--tls-name", "freshet", "--tls-ca", certificate.to_str().unwrap(), "--parallelism", "2"];
    let script = "SELECT n, COUNT(*) FROM (VALUES 1, 2, 3, 4, 1) AS t (n) GROUP BY n;";
    assert_eq!(client.submit("job", script, &trusting).succeeded().table(), ["1\t2", "2\t1", "3\t1", "4\t1"]);
    let (host, port) = client.coordinators.split_once(':').unwrap();
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--http1.1", "--resolve", &format!("freshet:{port}:{host}"), "--cacert"]);
    curl.arg(&certificate).arg(format!("https://freshet:{port}/readyz"));
    assert_eq!(Process::spawn(&mut curl).finish().succeeded().stdout, "leader\n");
    let doubting = ["jobs", "--tls-name", "freshet", "--tls-ca", other.to_str().unwrap()];
    let refused =
        [&doubting[..], &["jobs"]].map(|arguments| Process::spawn(&mut client.command(arguments))).map(Process::finish);
    assert!(
        refused.iter().all(|refused| refused.code == Some(1)) && refused[0].stderr.contains("certificate"),
        "{refused:?}"
    );
}
