//! `provider install`, from a file and a URL.

mod registries;
mod swapping;

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;

use axum::http::Response;
use sha2::{Digest, Sha256};

use crate::authoring::STARTER;
use crate::support::{Host, RUNTIME, Server, assert_has};

fn sha256(bytes: impl AsRef<[u8]>) -> String {
    format!("sha256:{:x}", Sha256::digest(bytes))
}

fn dummy() -> &'static [u8] {
    hostler_bundled::COMPONENTS.iter().find(|(name, _)| *name == "dummy").unwrap().1
}

/// Every file in the providers folder, hidden ones too.
fn installed(host: &Host) -> Vec<String> {
    let entries = fs::read_dir(host.path("providers")).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// Serves these bytes at every path, for as long as the tests run, and gives its URL.
fn storage(bytes: Vec<u8>) -> String {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let router = axum::Router::new().fallback(async move |headers: axum::http::HeaderMap| {
        assert!(!headers.contains_key("authorization"), "a login followed a redirect");
        bytes
    });
    RUNTIME.spawn(axum::serve(listener, router).into_future());
    url
}

fn redirect(location: &str) -> Response<String> {
    Response::builder().status(307).header("location", location).body(String::new()).unwrap()
}

#[test]
fn a_file_is_checked_before_it_is_put_in_place() {
    let host = Host::dummy("");
    host.write("acme.wasm", &*STARTER);
    host.write("half.wasm", &STARTER[..STARTER.len() / 2]);
    fs::File::create(host.path("huge.wasm")).unwrap().set_len(1 << 40).unwrap();
    for (arguments, cause) in [
        ("half.wasm", "cut short"),
        ("huge.wasm", "larger than 128 MiB"),
        ("absent.wasm", "No such file"),
        ("acme.wasm --name ec2", "a bundled provider's name"),
        ("acme.wasm --name ../acme", "cannot name a provider"),
        ("acme-1.2.wasm", "--name"),
        ("acme.wasm --digest abc", "64 hexadecimal digits"),
        (&format!("acme.wasm --digest {}", sha256("other")), "its digest is sha256:"),
        ("ftp://127.0.0.1/acme.wasm", "give a file, https:// or oci://"),
        ("127.0.0.1/acme:1", "write oci://127.0.0.1/acme:1"),
        ("oci://127.0.0.1/../acme:1", "write oci://REGISTRY"),
    ] {
        assert_has(host.fails(&format!("provider install {arguments}")), cause);
    }
    assert_eq!(installed(&host), [""; 0]);

    let digits = sha256(&*STARTER)[7..].to_uppercase();
    assert_has(
        host.run(&format!("provider install acme.wasm --digest {digits}")),
        "[environments.acme]",
    );
    assert_has(host.json("provider list"), &sha256(&*STARTER));
}

#[test]
fn a_component_does_not_choose_whose_place_it_takes() {
    let host = Host::new();
    host.write("providers/acme.wasm", dummy());
    host.write("other.wasm", &*STARTER);
    assert_eq!(host.json("provider install other.wasm")["name"], "other");
    assert!(fs::read(host.path("providers/acme.wasm")).unwrap() == dummy());
}

#[test]
fn a_version_that_does_not_fit_its_environments_is_not_installed() {
    let host = Host::new();
    host.write("providers/acme.wasm", dummy());
    host.configure("[environments.a]\nprovider = 'acme'");
    host.write("acme.wasm", &*STARTER);
    assert_has(
        host.fails("provider install acme.wasm"),
        "environment a: this provider cannot close ports",
    );
    assert!(fs::read(host.path("providers/acme.wasm")).unwrap() == dummy());
}

#[test]
fn a_url_needs_a_trusted_certificate_and_the_right_digest() {
    let (host, stored) = (Host::new(), storage(STARTER.clone()));
    let plain = Server::start(move |head, _| match head.uri.path() {
        "/acme.wasm" => redirect(&stored),
        "/loop.wasm" => redirect("/loop.wasm"),
        _ => Response::builder().status(404).body(String::new()).unwrap(),
    });
    let (server, certificate) = plain.with_tls();
    host.write("ca.pem", certificate);
    let install =
        |path: &str, flags: &str| format!("provider install {}/{path} {flags}", server.url);
    let pinned = format!("--ca-file ca.pem --digest {}", sha256(&*STARTER));
    for (line, cause) in [
        (install("acme.wasm", &pinned.replace("--ca-file ca.pem", "")), "certificate"),
        (install("acme.wasm", "--ca-file ca.pem"), &format!("add --digest {}", sha256(&*STARTER))),
        (
            install("acme.wasm", &format!("--ca-file ca.pem --digest {}", sha256(""))),
            "its digest is",
        ),
        (install("gone.wasm?signature=s3cret", &pinned), "404 Not Found"),
        (install("loop.wasm?signature=s3cret", &pinned), "too many redirects"),
    ] {
        let complaint = host.fails(&line);
        assert_has(&complaint, cause);
        assert!(!complaint.contains("s3cret"), "{complaint}");
    }
    assert_eq!(installed(&host), [""; 0]);
    host.run(&install("acme.wasm", &pinned));
    assert!(fs::read(host.path("providers/acme.wasm")).unwrap() == *STARTER);
}

#[test]
fn an_endless_download_ends_at_the_limit() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let line = format!("provider install http://{}/acme.wasm", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut connection, _) = listener.accept().unwrap();
        assert!(connection.read(&mut [0; 4096]).unwrap() > 0);
        connection.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        while connection.write_all(&[0; 1 << 16]).is_ok() {}
    });
    assert_has(Host::new().fails(&line), "larger than 128 MiB");
}
