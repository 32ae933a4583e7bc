//! `provider install` from OCI registries: a real one, and one that has tokens and tells lies.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};

use axum::http::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{dummy, installed, redirect, sha256, storage};
use crate::authoring::STARTER;
use crate::support::{Host, RUNTIME, Server, assert_has, eventually, output};

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG: &str = r#"{"architecture":"wasm","os":"wasip2"}"#;
/// The password is `open-sesame`.
const HTPASSWD: &str = "ann:$2b$04$EZ5xecuzf4NszJnNH1kEL.VdTREshhTX.2jcE4ETIEuaBQmBFWOCC";

fn manifest(layer_type: &str, layer: &[u8]) -> String {
    let blob = |kind, bytes: &[u8]| json!({"mediaType": kind, "digest": sha256(bytes), "size": bytes.len()});
    let config = blob("application/vnd.wasm.config.v0+json", CONFIG.as_bytes());
    let layers = [blob(layer_type, layer)];
    json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": layers})
        .to_string()
}

/// Leaves what `docker login` does.
fn log_in(host: &Host, registry: &str) {
    fs::create_dir(host.path(".docker")).unwrap();
    let auth = BASE64_STANDARD.encode("ann:open-sesame");
    host.write(".docker/config.json", json!({"auths": {registry: {"auth": auth}}}).to_string());
}

struct DockerRegistry {
    process: Child,
    address: String,
}

impl DockerRegistry {
    /// Debian's package is unpacked, and not installed.
    fn start(host: &Host) -> Self {
        let unpacked = Path::new(env!("CARGO_TARGET_TMPDIR")).join("docker-registry");
        let program = unpacked.join("usr/bin/docker-registry");
        if !program.exists() {
            let script = r#"apt-get -q download docker-registry && dpkg-deb -x *.deb "$0""#;
            output(
                Command::new("sh").args(["-c", script]).arg(&unpacked).current_dir(host.path("")),
            );
        }
        let config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": host.path("registry")}},
            "auth": {"htpasswd": {"realm": "tests", "path": host.write("htpasswd", HTPASSWD)}},
            "http": {"addr": "127.0.0.1:0"},
        });
        let mut command = Command::new(program);
        command.args(["serve", &host.write("registry.yml", config.to_string())]);
        let log = File::create(host.path("registry.log")).unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log);
        let mut registry = Self { process: command.spawn().unwrap(), address: String::new() };
        eventually("the registry listened", || {
            let log = fs::read_to_string(host.path("registry.log")).unwrap();
            assert_eq!(registry.process.try_wait().unwrap(), None, "{log}");
            let address =
                log.split_once("listening on ").and_then(|(_, rest)| rest.split_once('"'));
            address.map(|(address, _)| registry.address = address.into()).is_some()
        });
        registry
    }

    /// Gives the manifest's digest.
    fn push(&self, repository: &str, tag: &str, component: &[u8]) -> String {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let send = |request: reqwest::RequestBuilder| {
            let sent = async { request.basic_auth("ann", Some("open-sesame")).send().await };
            RUNTIME.block_on(sent).unwrap().error_for_status().unwrap()
        };
        let url = format!("http://{}/v2/{repository}", self.address);
        for blob in [CONFIG.as_bytes(), component] {
            let begun = send(client.post(format!("{url}/blobs/uploads/")));
            let upload = client.put(begun.headers()["location"].to_str().unwrap());
            send(upload.query(&[("digest", sha256(blob))]).body(blob.to_vec()));
        }
        let manifest = manifest("application/wasm", component);
        let put =
            client.put(format!("{url}/manifests/{tag}")).header("content-type", MANIFEST_TYPE);
        send(put.body(manifest.clone()));
        sha256(manifest)
    }
}

impl Drop for DockerRegistry {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

#[test]
#[ignore = "needs apt, for docker-registry: make test-labs"]
fn a_pin_holds_when_a_tag_moves_in_docker_registry() {
    let host = Host::serving("[environments.acme]\nprovider = 'acme'\nfirewall = 'none'");
    let registry = DockerRegistry::start(&host);
    let pin = registry.push("clouds/acme", "1", &STARTER);
    let install = format!("provider install oci://{}/clouds/acme", registry.address);
    let by_tag = format!("{install}:1 --digest {}", sha256(&*STARTER));
    assert_has(host.fails(&by_tag), "docker login");
    log_in(&host, &registry.address);
    assert_has(host.fails(&format!("{install}:1")), "not pinned");
    assert_has(host.fails(&format!("{install}:2")), "404 Not Found");
    host.run(&format!("{by_tag} --name by-tag"));

    registry.push("clouds/acme", "1", dummy());
    assert_has(host.fails(&by_tag), "its digest is");
    assert_eq!(host.json(&format!("{install}@{pin}"))["digest"], sha256(&*STARTER));
    host.run("provider list");
    host.run("machine add --wait");
}

#[test]
fn a_registry_is_asked_for_a_token_and_believed_only_by_digest() {
    let (host, stored) = (Host::new(), storage(STARTER.clone()));
    let honest = manifest("application/wasm", &STARTER);
    let (other, image) =
        (manifest("application/wasm", b"other"), manifest("application/tar", &STARTER));
    let pins = [&honest, &other, &image].map(sha256);
    let registry = Server::start(move |head, _| {
        let header = |name| head.headers.get(name).map_or("", |value| value.to_str().unwrap());
        let password = format!("Basic {}", BASE64_STANDARD.encode("ann:open-sesame"));
        match head.uri.to_string().as_str() {
            "/token?service=a%2Cb&scope=repository%3Aacme%3Apull"
                if header("authorization") == password =>
            {
                Response::new(json!({"token": "granted"}).to_string())
            }
            _ if header("authorization") != "Bearer granted" => {
                let challenge =
                    format!(r#"Bearer realm="http://{}/token",service="a,b""#, header("host"));
                let refusal = Response::builder().status(401).header("www-authenticate", challenge);
                refusal.body(String::new()).unwrap()
            }
            path if path.contains("/blobs/") => redirect(&stored),
            path => {
                let asked = [&other, &image].into_iter().find(|one| path.ends_with(&sha256(one)));
                Response::new(asked.unwrap_or(&honest).clone())
            }
        }
    });
    let address = registry.url.trim_start_matches("http://");
    let install = |pin: &str| format!("provider install oci://{address}/acme@{pin}");
    assert_has(host.fails(&install(&pins[0])), "docker login");
    log_in(&host, address);
    assert_has(
        host.fails(&install(&sha256("unknown"))),
        "a manifest that does not have the digest",
    );
    assert_has(host.fails(&install(&pins[1])), "a layer that does not have the digest");
    assert_has(host.fails(&install(&pins[2])), "0 layers of type application/wasm");
    assert_eq!(installed(&host), [""; 0]);
    host.run(&install(&pins[0]));
    assert_eq!(installed(&host), ["acme.wasm"]);
}
