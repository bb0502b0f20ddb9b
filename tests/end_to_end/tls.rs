//! TLS in the server, the SDK and the harness.

use std::path::PathBuf;

use confstorm_client::{ConfigClient, Error, Login, Options};
use tempfile::TempDir;

use crate::harness::SMALL;
use crate::support::process::{Run, Server, confstorm, outcome_of};

struct Certificate {
    cert: PathBuf,
    key: PathBuf,
    _directory: TempDir,
}

impl Certificate {
    /// Saved as a Windows editor would.
    fn new(host: &str) -> Self {
        let (directory, made) =
            (TempDir::new().unwrap(), rcgen::generate_simple_self_signed([host.to_owned()]).unwrap());
        let [cert, key] = [("cert.pem", made.cert.pem()), ("key.pem", made.signing_key.serialize_pem())].map(
            |(name, text)| {
                std::fs::write(
                    directory.path().join(name),
                    format!("\u{feff}{}", text.replace('\n', "\r\n")),
                )
                .unwrap();
                directory.path().join(name)
            },
        );
        Self { cert, key, _directory: directory }
    }

    fn serve(&self, settings: &[&str]) -> Server {
        Server::start_with(|command| {
            command
                .env("CONFSTORM_TLS_CERT", &self.cert)
                .env("CONFSTORM_TLS_KEY", &self.key)
                .env("CONFSTORM_ADMIN_PASSWORD", "pw");
            command.args(settings.iter().flat_map(|setting| ["--set", setting]))
        })
    }

    fn client(&self, host: &str, server: &Server) -> ConfigClient {
        let mut options = Options::new(&format!("https://{host}:{}", server.address.port())).unwrap();
        options.ca_cert = Some(self.cert.clone());
        options.login = Some(Login { user: "nacos".into(), password: "pw".into() });
        ConfigClient::new(options).unwrap()
    }
}

#[tokio::test]
async fn both_ports_speak_tls_and_a_client_trusts_only_the_right_certificate() {
    let certificate = Certificate::new("localhost");
    let server = certificate.serve(&["auth.enabled=true"]);
    let (client, large) = (certificate.client("localhost", &server), "0123456789".repeat(900_000));
    let mut watch = client.watch("k", "G").await.unwrap();
    client.publish("k", "G", &large).await.unwrap();
    assert!(watch.changed().await.unwrap().unwrap().content() == large);
    assert_eq!(client.list().await.unwrap().len(), 1);
    for stranger in
        [certificate.client("127.0.0.1", &server), Certificate::new("localhost").client("localhost", &server)]
    {
        assert!(
            matches!(stranger.get("k", "G").await, Err(Error::Unavailable(why)) if why.contains("certificate"))
        );
    }
}

#[tokio::test]
async fn cleartext_is_refused_unless_it_is_allowed() {
    let certificate = Certificate::new("localhost");
    for allowed in [false, true] {
        let server = certificate.serve(&[&format!("tls.allow_cleartext={allowed}")]);
        assert_eq!(server.client().publish("k", "G", "x").await.is_ok(), allowed);
        assert_eq!(
            server.http().read("k").await.text(),
            if allowed { "x" } else { "this port needs TLS: use https://\n" }
        );
        assert!(certificate.client("localhost", &server).get("k", "G").await.is_ok());
    }
}

#[test]
fn a_server_whose_certificate_is_not_usable_does_not_start() {
    let (one, other, data) = (Certificate::new("a"), Certificate::new("b"), TempDir::new().unwrap());
    let none = PathBuf::new();
    for (cert, key, cause) in [
        (&one.cert, &other.key, "not usable"),
        (&one.key, &one.key, "holds none"),
        (&one.cert, &none, "set both"),
    ] {
        let mut serve = confstorm();
        serve.args(["serve", "--port", "0", "--stop-with-stdin", "--data-dir"]).arg(data.path());
        let (code, _, error) =
            outcome_of(serve.env("CONFSTORM_TLS_CERT", cert).env("CONFSTORM_TLS_KEY", key), b"");
        assert!(code != 0 && error.contains(cause), "{error}");
    }
}

#[test]
fn a_run_uses_tls_with_its_own_server_and_with_a_target() {
    let mixed = [
        "--set",
        "clients.old={count=5,configs='hot',sdk='node'}",
        "--set",
        "readers.web={configs='hot',rate=20,protocol='http'}",
    ];
    let own = Run::start(SMALL, &[&mixed[..], &["--set", "cluster.tls=true"]].concat()).finish();
    assert!(
        own.outcome() == (Some(0), "pass")
            && own.at("server.addresses")[0].as_str().unwrap().starts_with("https://")
    );
    let certificate = Certificate::new("localhost");
    let server = certificate.serve(&["auth.enabled=true"]);
    let target = [
        "--target",
        &format!("https://localhost:{}", server.address.port()),
        "--ca-cert",
        certificate.cert.to_str().unwrap(),
    ];
    let run = Run::start_as(("nacos", "pw"), SMALL, &[mixed, target].concat()).finish();
    assert_eq!((run.outcome(), run.number("merge.stages.notify.submitted")), ((Some(0), "pass"), 20.0));
}
