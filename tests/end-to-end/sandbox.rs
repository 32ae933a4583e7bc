//! Secrets stay where they are. `containment.rs` has what a faulty provider might do.

use std::fs;
use std::path::Path;

use axum::http::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{Cloud, Ec2Lab, Host, Server, assert_has, request, text};

/// Every library's every line, but for the compiler's.
const ALL_LOGS: &str = "trace,cranelift=off,regalloc2=off,wasmtime=off";

fn holds(bytes: &[u8], part: &str) -> bool {
    String::from_utf8_lossy(bytes).contains(part)
}

/// The answer of every route that reads.
fn api_answers(host: &Host) -> String {
    let (url, token) = host.client();
    let get = |path: &str| {
        let bearer = [("authorization", &*format!("Bearer {token}"))];
        request("GET", &format!("{url}{path}"), &bearer, "")
    };
    let document: Value = serde_json::from_str(get("/v1/openapi.json").body()).unwrap();
    let routes = document["paths"].as_object().unwrap().iter();
    let answer = |(path, _): (&String, _)| {
        let parts = path.split('/').map(|part| if part.starts_with('{') { "0" } else { part });
        let query = if path.ends_with("/wait") { "?timeout=1s" } else { "" };
        format!("{:?}", get(&(Vec::from_iter(parts).join("/") + query)))
    };
    // The stream never ends, and has what /v1/events has.
    routes
        .filter(|(path, route)| route["get"].is_object() && !path.ends_with("/stream"))
        .map(answer)
        .collect()
}

/// Runs a machine, a provider that hunts for the secrets and a `provider check`, with every log on,
/// and searches all that comes of it. The secrets are in variables, or in files named `secret*`.
fn assert_kept_secret(cloud: &Cloud, mut host: Host, secrets: &[&str]) {
    host.variables.insert("HOSTLER_LOG".into(), ALL_LOGS.into());
    host.start_with("serve --trace-http");
    host.run("machine add --wait");
    let hunted = cloud.provoke(&host, json!({"mischief": "confess"}));
    assert_has(&hunted, "fetched 200");
    cloud.on("start", |_, _| Ok(json!({"mischief": "echo"})));
    host.run("machine add");
    host.until_message("1", "fetched 200");
    cloud.behave("image");
    let checked =
        host.command("provider check -e acme --only account --trace-http").output().unwrap();

    let (memory, mark) = {
        let world = cloud.world();
        (world.confession.clone(), text(&world.instances["i-000"]["mark"]))
    };
    let mut places = vec![
        ("the component's memory".into(), memory),
        ("the API's answers".into(), api_answers(&host).into()),
        ("what provider check printed".into(), [checked.stdout, checked.stderr].concat()),
    ];
    // Killed, so that the database's journal stays to be searched.
    host.kill();
    for file in fs::read_dir(host.path("")).unwrap().map(|entry| entry.unwrap().path()) {
        let name = file.file_name().map(Path::new).unwrap().display().to_string();
        if file.is_file() && !name.starts_with("secret") {
            places.push((name, fs::read(file).unwrap()));
        }
    }

    // The search does see what is there.
    for (place, sign) in [
        ("the component's memory", &*mark),
        ("the component's memory", "user-agent"),
        ("the API's answers", "user-agent"),
        ("what provider check printed", "/v1/identify -> 200"),
        ("log", "/v1/echo-all -> 200"),
        ("hostler.db-wal", "user-agent"),
    ] {
        let has_sign = |(name, bytes): &(String, Vec<u8>)| name == place && holds(bytes, sign);
        assert!(places.iter().any(has_sign), "no `{sign}` in {place}");
    }
    for (place, bytes) in &places {
        let whole = String::from_utf8_lossy(bytes);
        let leak = whole.lines().find(|line| secrets.iter().any(|secret| line.contains(secret)));
        assert_eq!(leak, None, "a secret is in {place}");
    }
}

/// It takes this token alone. With an empty one, it takes what has none.
fn cloud_and_host(token: &str, credentials: &str) -> (Cloud, Host) {
    let cloud = Cloud::new();
    cloud.world().accounts = [(token.into(), "main".into())].into();
    let host = cloud.unstarted_host(&format!("credentials = {credentials}\naudit-interval = '1h'"));
    (cloud, host)
}

#[test]
fn a_bearer_token_is_found_nowhere() {
    let token = "bearer-8c1f/0b+77e2";
    let (cloud, mut host) = cloud_and_host(token, "{ type = 'bearer', token-env = 'ACME_TOKEN' }");
    host.variables.insert("ACME_TOKEN".into(), token.into());
    assert_kept_secret(&cloud, host, &["bearer-8c1f"]);
}

#[test]
fn a_header_credential_is_found_nowhere() {
    let key = "key-41d09a7c55";
    let credentials = "{ type = 'header', name = 'X-Api-Key', value-file = 'secret' }";
    let (cloud, host) = cloud_and_host(key, credentials);
    host.write("secret", key);
    assert_kept_secret(&cloud, host, &[key]);
}

#[test]
fn aws_keys_are_found_nowhere() {
    let (cloud, mut host) = cloud_and_host("", "{ type = 'aws', region = 'us-east-1' }");
    let keys = [
        ("AWS_ACCESS_KEY_ID", "key-id-6b1d0e4f"),
        ("AWS_SECRET_ACCESS_KEY", "secret-key-93c7aa10"),
        ("AWS_SESSION_TOKEN", "session-token-27e5b8"),
    ];
    host.variables.extend(keys.map(|(name, value)| (name.into(), value.into())));
    assert_kept_secret(&cloud, host, &keys.map(|(_, value)| value));
}

#[test]
fn an_openstack_password_and_token_are_found_nowhere() {
    let (password, token) = ("password-0a5c31", "keystone-token-7d42");
    let (cloud, host) = cloud_and_host(token, "{ type = 'openstack', file = 'secret.yaml' }");
    let compute = json!({"interface": "public", "region_id": "one", "url": cloud.server.url});
    let issued = json!({"token": {
        "issued_at": "2001-01-01T00:00:00Z", "expires_at": "2001-01-01T01:00:00Z",
        "project": {"id": "p1"}, "catalog": [{"type": "compute", "endpoints": [compute]}],
    }});
    let keystone = Server::start(move |_, _| {
        Response::builder()
            .status(201)
            .header("x-subject-token", token)
            .body(issued.to_string())
            .unwrap()
    });
    let auth = json!({"auth_url": keystone.url, "username": "me", "password": password, "project_id": "p1"});
    host.write("secret.yaml", json!({"clouds": {"only": {"auth": auth}}}).to_string());
    assert_kept_secret(&cloud, host, &[password, token]);
}

#[test]
fn a_client_certificates_key_is_found_nowhere() {
    let cloud = Cloud::new();
    cloud.world().accounts = [(String::new(), "main".into())].into();
    let (secured, server_certificate) = cloud.server.with_tls();
    let client = rcgen::generate_simple_self_signed(["hostler".into()]).unwrap();
    let key = client.signing_key.serialize_pem();
    let host = cloud.unstarted_host("");
    host.write("secret.pem", client.cert.pem() + &key);
    host.write("server.pem", server_certificate);
    let credentials = "credentials = { type = 'client-certificate', certificate-file = 'secret.pem', \
                       server-certificate-file = 'server.pem' }\naudit-interval = '1h'";
    host.configure(&cloud.environment(credentials).replace(&cloud.server.url, &secured.url));
    assert_kept_secret(&cloud, host, &Vec::from_iter(key.lines().filter(|line| line.len() == 64)));
}

const SCRIPT: &str = "#!/bin/sh\nPASSWORD=hunter2\n";

#[test]
fn the_trace_shows_requests_without_user_data_or_check_in_secrets() {
    let cloud = Cloud::new();
    let mut host = cloud.host("");
    host.run("machine add --wait");
    assert!(!host.log().contains("/v1/start"), "it traces unasked");
    host.terminate();

    host.start_with("serve --trace-http");
    host.write("script", SCRIPT);
    host.run("machine add --user-data-file script --wait");
    host.publish(&cloud.environment(""));
    host.run("machine add --wait");
    let log = host.log();
    assert_has(&log, &format!("POST {}/v1/start -> 200", cloud.server.url));
    assert_has(&log, r#""user_data":"[27 bytes]""#);
    assert_has(&log, r#""id":"i-002""#);
    let with_check_in = text(&cloud.world().instances["i-002"]["user_data"]);
    let lines = with_check_in.lines().filter(|line| line.len() > 60).chain(["hunter2"]);
    assert!(with_check_in.len() > 1000);
    assert_eq!(Vec::from_iter(lines.filter(|line| log.contains(line))), [""; 0]);
}

#[test]
fn the_trace_of_ec2_shows_actions_and_ids_without_user_data() {
    let lab = Ec2Lab::up();
    let mut host = lab.unstarted_host("");
    host.start_with("serve --trace-http");
    host.write("script", SCRIPT);
    host.run("machine add --user-data-file script --wait");
    let log = host.log();
    assert_has(&log, "Action=RunInstances");
    assert_has(&log, "UserData=[36 bytes]");
    assert_has(
        &log,
        &format!("<instanceId>{}</instanceId>", text(&host.machine("0")["instance_id"])),
    );
    assert!(!log.contains(&BASE64_STANDARD.encode(SCRIPT)));
}
