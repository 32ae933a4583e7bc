//! The `client-certificate` credential, against a TLS server on loopback.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rcgen::{CertifiedKey, KeyPair};
use serde_json::json;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::sign::{self, SingleCertAndKey};
use tokio_rustls::rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use crate::support::{Host, Server, assert_has, eventually};

type Pair = CertifiedKey<KeyPair>;

const PINNED: &str = "server-certificate-file = 'server.pem'";

fn pair(name: &str) -> Pair {
    let mut params = rcgen::CertificateParams::new([name.into()]).unwrap();
    params.distinguished_name.push(rcgen::DnType::CommonName, name);
    let signing_key = KeyPair::generate().unwrap();
    Pair { cert: params.self_signed(&signing_key).unwrap(), signing_key }
}

fn in_one_file(pair: &Pair) -> String {
    pair.cert.pem() + &pair.signing_key.serialize_pem()
}

/// Answers as an empty LXD does, to one client.
struct Daemon {
    port: u16,
    config: Arc<Mutex<Arc<ServerConfig>>>,
    requests: Arc<AtomicUsize>,
}

fn tls(shown: &Pair, key: &KeyPair, client: &Pair) -> Arc<ServerConfig> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let mut trusted = RootCertStore::empty();
    trusted.add(client.cert.der().clone()).unwrap();
    let verifier = WebPkiClientVerifier::builder_with_provider(trusted.into(), provider.clone());
    let key = provider.key_provider.load_private_key(key.serialize_der().try_into().unwrap());
    let identity = sign::CertifiedKey::new(vec![shown.cert.der().clone()], key.unwrap());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier.build().unwrap())
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    config.into()
}

fn answer(socket: &TcpStream, config: Arc<ServerConfig>, count: &AtomicUsize) -> io::Result<()> {
    let mut stream = StreamOwned::new(ServerConnection::new(config).unwrap(), socket);
    let lines = BufReader::new(&mut stream).lines();
    let head = lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = head.collect::<io::Result<Vec<_>>>()?.concat();
    count.fetch_add(1, Ordering::Relaxed);
    let server = json!({"driver": "lxc", "kernel_architecture": "x86_64"});
    let all = json!({"auth": "trusted", "environment": server});
    let body = json!({"metadata": if head.contains("recursion") { json!([]) } else { all }});
    let (body, status) = (body.to_string(), "HTTP/1.1 200 OK\r\nconnection: close");
    write!(stream, "{status}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

impl Daemon {
    fn start(config: Arc<ServerConfig>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let daemon = Self { port, config: Mutex::new(config).into(), requests: Arc::default() };
        let (config, requests) = (daemon.config.clone(), daemon.requests.clone());
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let (config, requests) = (config.lock().unwrap().clone(), requests.clone());
                std::thread::spawn(move || {
                    _ = answer(&socket, config, &requests);
                    // Closing with bytes unread would reset the connection, and lose an alert.
                    io::copy(&mut socket, &mut io::sink())
                });
            }
        });
        daemon
    }

    fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }
}

fn environment(url: &str, credentials: &str, lines: &str) -> String {
    format!(
        "[environments.lxd]\nprovider = 'lxd'\nfirewall = 'none'\nendpoints.api = '{url}'\n{lines}\n\
         [environments.lxd.credentials]\ntype = 'client-certificate'\n\
         certificate-file = 'client.pem'\n{credentials}\n"
    )
}

fn unstarted(environment: &str, client: &Pair, server: &Pair) -> Host {
    let host = Host::new();
    host.write("client.pem", in_one_file(client));
    host.write("server.pem", server.cert.pem());
    host.configure(environment);
    host
}

fn until_said(host: &Host, part: &str) {
    eventually(part, || host.environment()["message"].to_string().contains(part));
}

#[test]
fn a_pinned_server_is_reached_whatever_its_name_and_however_the_files_were_saved() {
    let (client, server) = (pair("client"), pair("elsewhere.invalid"));
    let daemon = Daemon::start(tls(&server, &server.signing_key, &client));
    let indented = server.cert.pem().replace('\n', "\n    ");
    let inline = format!("key-file = 'key.pem'\nserver-certificate = '''\n    {indented}'''");
    for credentials in [PINNED, &inline] {
        let mut host = unstarted(&environment(&daemon.url(), credentials, ""), &client, &server);
        if credentials == inline {
            let saved = |pem: String| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
            host.write("client.pem", saved(client.cert.pem()));
            host.write("key.pem", saved(client.signing_key.serialize_pem()));
        }
        host.start();
        host.until_state("ready");
    }
}

#[test]
fn no_request_goes_to_another_certificate_or_to_a_server_without_the_pinned_one_s_key() {
    let (client, server, namesake) = (pair("client"), pair("127.0.0.1"), pair("127.0.0.1"));
    let daemon = Daemon::start(tls(&namesake, &namesake.signing_key, &client));
    let mut host = unstarted(&environment(&daemon.url(), PINNED, ""), &client, &server);
    host.start();
    until_said(&host, "another certificate than the pinned");
    *daemon.config.lock().unwrap() = tls(&server, &namesake.signing_key, &client);
    until_said(&host, "does not hold its certificate's key");
    assert_eq!(daemon.requests.load(Ordering::Relaxed), 0);

    *daemon.config.lock().unwrap() = tls(&namesake, &namesake.signing_key, &client);
    host.write("server.pem", namesake.cert.pem());
    host.until_state("ready");
}

#[test]
fn an_untrusted_client_is_told_so_and_a_rotated_file_needs_no_restart() {
    let (client, server) = (pair("client"), pair("server"));
    let daemon = Daemon::start(tls(&server, &server.signing_key, &client));
    let mut host = unstarted(&environment(&daemon.url(), PINNED, ""), &pair("old"), &server);
    host.start();
    until_said(&host, "does not trust the client certificate");
    host.write("client.pem", in_one_file(&client));
    host.until_state("ready");
}

#[test]
fn without_a_pin_the_server_is_checked_as_any_other() {
    let (client, server) = (pair("client"), pair("127.0.0.1"));
    let daemon = Daemon::start(tls(&server, &server.signing_key, &client));
    let mut host = unstarted(&environment(&daemon.url(), "", ""), &client, &server);
    host.start();
    until_said(&host, "must be pinned");
    host.configure(&environment(&daemon.url(), "", "ca-file = 'server.pem'"));
    host.until_state("ready");
}

#[test]
fn a_pinned_server_is_never_reached_through_a_proxy() {
    let (client, server) = (pair("client"), pair("server"));
    let daemon = Daemon::start(tls(&server, &server.signing_key, &client));
    let proxy = Server::start(|_, _| axum::http::Response::new("no tunnel".into()));
    // It leads to 127.0.0.1, in a form that the exception for loopback does not cover.
    let url = format!("https://[::ffff:127.0.0.1]:{}", daemon.port);
    let mut host = unstarted(&environment(&url, PINNED, ""), &client, &server);
    host.variables.insert("HTTPS_PROXY".into(), proxy.url.clone());
    host.start();
    host.until_state("ready");
}

#[test]
fn a_mistake_in_the_credential_is_named() {
    let (client, server) = (pair("client"), pair("server"));
    let secure = "https://127.0.0.1:1";
    let mut host = unstarted("", &client, &server);
    host.write("other.pem", in_one_file(&server));
    host.start();
    for (url, credentials, lines, cause) in [
        (secure, "key-file = 'absent.pem'", "", "absent.pem: No such file"),
        (secure, "key-file = 'server.pem'", "", "holds no unencrypted PEM private key"),
        (secure, "key-file = 'other.pem'", "", "other.pem is not the key of"),
        (secure, "server-certificate = 'server.pem'", "", "holds no PEM certificate"),
        (secure, &format!("{PINNED}\nserver-certificate = ''"), "", "not both"),
        (secure, PINNED, "ca-file = 'server.pem'", "has no effect"),
        ("http://127.0.0.1:1", PINNED, "", "starts with https://"),
    ] {
        host.configure(&environment(url, credentials, lines));
        eventually(cause, || host.json("status")["config_error"].to_string().contains(cause));
    }
    assert_has(&host.json("status")["config_error"], "endpoints.api");
}
