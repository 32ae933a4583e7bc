use std::net::TcpStream;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::holder;
use crate::support::{Host, assert_has, eventually};

const TLS: &str = "tls-certificate-file = 'server.pem'\ntls-key-file = 'key.pem'";

/// A new authority's certificate, and a certificate and key that it has signed for `localhost`.
fn issue(authority: &str) -> [String; 3] {
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.distinguished_name.push(DnType::CommonName, authority);
    let issuer = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let signed = CertificateParams::new(["localhost".into()]).unwrap().signed_by(&key, &issuer);
    [issuer.pem(), signed.unwrap().pem(), key.serialize_pem()]
}

fn trusting(host: &Host, authority: &str) -> Host {
    let ((url, token), path) = (host.client(), "authority.pem");
    let mut elsewhere = holder(host, &token);
    elsewhere.variables.insert("HOSTLER_URL".into(), url.replace("127.0.0.1", "localhost"));
    elsewhere.variables.insert("HOSTLER_CA_FILE".into(), elsewhere.write(path, authority));
    elsewhere
}

#[test]
fn the_cli_works_here_and_elsewhere_and_a_renewal_needs_no_restart() {
    let (mut host, [first, certificate, key]) = (Host::new(), issue("first"));
    host.write("server.pem", format!("\u{feff}{}", certificate.replace('\n', "\r\n")));
    host.write("key.pem", key);
    host.configure(&format!("{TLS}\n{}", Host::demo("")));
    host.start();
    let _stalled = TcpStream::connect(host.client().0.strip_prefix("https://").unwrap()).unwrap();
    host.run("machine add --wait");
    let [second, certificate, key] = issue("second");
    let (old, new) = (trusting(&host, &first), trusting(&host, &second));
    old.run("status");
    assert_has(new.fails("status"), "set HOSTLER_CA_FILE");

    host.write("server.pem", certificate);
    eventually("the half-done renewal was reported", || {
        host.json("status")["config_error"].to_string().contains("key.pem is not the key of")
    });
    old.run("status");
    host.write("key.pem", key);
    eventually("it was taken up", || host.json("status")["config_error"].is_null());
    new.run("status");
    assert_has(old.fails("status"), "is not trusted");
}

#[test]
fn tls_is_turned_on_while_the_server_runs() {
    let (host, [authority, certificate, key]) = (Host::dummy(""), issue("only"));
    host.write("server.pem", certificate);
    host.write("key.pem", key);
    host.configure(&format!("{TLS}\n{}", Host::demo("")));
    eventually("client.toml followed", || host.client().0.starts_with("https://"));
    host.run("status");
    trusting(&host, &authority).run("status");
}

#[test]
fn a_server_whose_certificate_cannot_be_read_does_not_start() {
    let host = Host::new();
    host.configure(TLS);
    assert_has(host.fails("serve"), "server.pem: No such file");
}
