//! TLS and SASL, from the Java client's properties.

use std::fs;

use openssl::asn1::Asn1Time;
use openssl::hash::MessageDigest;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;
use openssl::ssl::{SslAcceptor, SslMethod, SslVerifyMode};
use openssl::stack::Stack;
use openssl::symm::Cipher;
use openssl::x509::extension::SubjectAlternativeName;
use openssl::x509::{X509, X509NameBuilder};

use super::*;

const PASSWORD: &str = "hunter2;\"x";

/// A key, and a certificate for `host` that it has signed itself.
fn identity(host: &str) -> (PKey<Private>, X509) {
    let key = PKey::from_rsa(Rsa::generate(2048).unwrap()).unwrap();
    let (mut name, mut certificate) = (X509NameBuilder::new().unwrap(), X509::builder().unwrap());
    name.append_entry_by_text("CN", host).unwrap();
    let name = name.build();
    certificate.set_version(2).unwrap();
    certificate.set_subject_name(&name).unwrap();
    certificate.set_issuer_name(&name).unwrap();
    certificate.set_pubkey(&key).unwrap();
    certificate.set_not_before(&Asn1Time::from_unix(0).unwrap()).unwrap();
    certificate.set_not_after(&Asn1Time::days_from_now(1).unwrap()).unwrap();
    let address = SubjectAlternativeName::new().ip(host).build(&certificate.x509v3_context(None, None)).unwrap();
    certificate.append_extension(address).unwrap();
    certificate.sign(&key, MessageDigest::sha256()).unwrap();
    (key, certificate.build())
}

/// A broker that has a certificate for `host` and asks for the client's. The client's stores are written to `folder`.
fn guarded(host: &str, folder: &Path) -> Cluster {
    let ((key, certificate), (client_key, client)) = (identity(host), identity("127.0.0.2"));
    let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    tls.set_private_key(&key).unwrap();
    tls.set_certificate(&certificate).unwrap();
    tls.cert_store_mut().add_cert(client.clone()).unwrap();
    tls.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);

    let mut trusted = Stack::new().unwrap();
    trusted.push(certificate.clone()).unwrap();
    let locked_key = client_key.private_key_to_pem_pkcs8_passphrase(Cipher::aes_128_cbc(), b"unlock").unwrap();
    for (name, bytes) in [
        ("trust.pem", [client.to_pem().unwrap(), certificate.to_pem().unwrap()].concat()),
        ("key.pem", [locked_key, client.to_pem().unwrap()].concat()),
        ("trust.p12", Pkcs12::builder().ca(trusted).build2("changeit").unwrap().to_der().unwrap()),
        ("key.p12", Pkcs12::builder().pkey(&client_key).cert(&client).build2("changeit").unwrap().to_der().unwrap()),
        ("trust.jks", vec![0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2]),
    ] {
        fs::write(folder.join(name), bytes).unwrap();
    }
    let cluster = Cluster::Strict(Broker::start(Guard { tls: Some(tls.build()), login: Some(("ann", PASSWORD)) }));
    cluster.create("t", 1);
    cluster
}

/// Writes a row and reads the topic. `quoted` are options whose values have spaces.
fn round_trip(cluster: &Cluster, folder: &Path, password: &str, options: &str, quoted: &str) -> Finished {
    let login = "properties.security.protocol=SASL_SSL properties.sasl.mechanism=PLAIN";
    let stores = "properties.ssl.truststore.location=trust.pem properties.ssl.keystore.location=key.pem \
                  properties.ssl.key.password=unlock";
    let jaas = format!(
        "'properties.sasl.jaas.config' = 'org.apache.kafka.common.security.plain.PlainLoginModule required \
         username=\"ann\" password={password:?};', "
    );
    let table = cluster.table("t (n INT)", &format!("topic=t format=csv {WHOLE} {login} {stores} {options}"));
    let script =
        table.replace("WITH (", &format!("WITH ({jaas}{quoted}")) + "INSERT INTO t VALUES (1); SELECT n FROM t;";
    let finished = run_script(folder, &script, &[]);
    assert!(!finished.stderr.contains("hunter2"), "{}", finished.stderr);
    finished
}

#[test]
fn pem_and_pkcs12_stores_and_a_jaas_login_connect() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, cluster) = (folder.path(), guarded("127.0.0.1", folder.path()));
    let pkcs12 = "properties.ssl.truststore.location=trust.p12 properties.ssl.truststore.password=changeit \
                  properties.ssl.keystore.location=key.p12 properties.ssl.keystore.password=changeit";
    let inline = fs::read_to_string(folder.join("trust.pem")).unwrap().replace('\n', " ");
    let inline = format!("'properties.ssl.truststore.certificates' = '{inline}', ");
    for (count, (options, quoted)) in
        (1..).zip([("", ""), (pkcs12, ""), ("properties.ssl.truststore.location=", &inline)])
    {
        assert_eq!(
            numbers(&round_trip(&cluster, folder, PASSWORD, options, quoted).succeeded().stdout),
            vec![1; count]
        );
    }
    assert_fails(&round_trip(&cluster, folder, "hunter2", "", ""), "Invalid username or password");
    for (options, expected) in [
        ("properties.ssl.truststore.location=key.pem", "certificate verify failed"),
        ("properties.ssl.truststore.location=trust.jks", "keytool -importkeystore"),
        ("properties.ssl.truststore.location=trust.p12", "cannot be read as PEM or PKCS12"),
        ("properties.ssl.key.password=hunter2", "cannot be read as PEM or PKCS12"),
    ] {
        assert_fails(&round_trip(&cluster, folder, PASSWORD, options, ""), expected);
    }
}

#[test]
fn a_certificate_for_another_host_is_refused_unless_that_check_is_off() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, cluster) = (folder.path(), guarded("127.0.0.3", folder.path()));
    assert_fails(&round_trip(&cluster, folder, PASSWORD, "", ""), "certificate verify failed");
    round_trip(&cluster, folder, PASSWORD, "", "'properties.ssl.endpoint.identification.algorithm' = '', ").succeeded();
}

#[test]
fn a_store_outside_the_allowed_folders_is_not_opened() {
    use freshet_connectors::{PathPolicy, Registry, RowOrder, Wanted};

    let (allowed, other) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let cluster = Cluster::strict();
    let options = [
        ("connector", "kafka"),
        ("topic", "t"),
        ("format", "csv"),
        ("properties.group.id", "g"),
        ("properties.bootstrap.servers", &cluster.address()),
        ("properties.security.protocol", "SSL"),
        ("properties.ssl.truststore.location", other.path().to_str().unwrap()),
    ];
    let registry = Registry::new(PathPolicy::restricted(&[allowed.path().into()], &[]).unwrap());
    let source =
        registry.open_source(&numbers_table(&["n"], &options), Wanted::default(), &Default::default()).unwrap();
    assert!(source.splits(1, RowOrder::Matters).unwrap_err().message().contains("outside the folders"));
}
