//! OpenStack credentials, against a Keystone that the test scripts.

use std::sync::{Arc, Mutex};

use axum::http::Response;
use serde_json::{Value, json};

use crate::support::{Cloud, Host, Server, assert_has};

const CREDENTIALS: &str = "credentials = { type = 'openstack' }\naudit-interval = '1h'";

/// Gives `token-number-1`, then `token-number-2`, and so on.
fn keystone() -> (Server, Arc<Mutex<Vec<Value>>>) {
    let logins = Arc::new(Mutex::new(Vec::new()));
    let recorded = logins.clone();
    let server = Server::start(move |head, body| {
        assert_eq!(head.uri.path(), "/v3/auth/tokens");
        let mut logins = recorded.lock().unwrap();
        logins.push(serde_json::from_slice::<Value>(&body).unwrap());
        let compute =
            json!({"interface": "public", "region_id": "one", "url": "http://127.0.0.1:1"});
        let token = json!({
            "issued_at": "2001-01-01T00:00:00.000000Z",
            "expires_at": "2001-01-01T01:00:00.000000Z",
            "project": {"id": logins.last().unwrap()["auth"]["scope"]["project"]["id"]},
            "catalog": [{"type": "compute", "endpoints": [compute]}],
        });
        let reply = Response::builder()
            .status(201)
            .header("x-subject-token", format!("token-number-{}", logins.len()));
        reply.body(json!({"token": token}).to_string()).unwrap()
    });
    (server, logins)
}

fn write_clouds(host: &Host, url: &str, project: &str, lines: &str) {
    let auth = format!(
        "{{auth_url: '{url}', username: me, password: the-password, project_id: {project}}}"
    );
    host.write("clouds.yaml", format!("clouds:\n  only:\n    auth: {auth}\n    {lines}\n"));
}

fn accept(cloud: &Cloud, numbers: impl IntoIterator<Item = u32>) {
    cloud.world().accounts =
        numbers.into_iter().map(|n| (format!("token-number-{n}"), "main".into())).collect();
}

fn serving(cloud: &Cloud, url: &str, lines: &str) -> Host {
    let mut host = cloud.unstarted_host(CREDENTIALS);
    write_clouds(&host, url, "p1", lines);
    host.start();
    host
}

#[test]
fn a_revoked_token_costs_one_shared_login_and_one_retry() {
    let (cloud, (keystone, logins)) = (Cloud::new(), keystone());
    cloud.world().zones = vec!["a", "b", "c", "d", "e", "f"];
    accept(&cloud, [1]);
    let host = serving(&cloud, &keystone.url, "");
    host.run("machine add -n 6 --wait");
    host.settle();
    accept(&cloud, [2]);
    host.run("machine add -n 6 --wait");
    assert_eq!((logins.lock().unwrap().len(), cloud.launched()), (2, 12));
    assert!(!host.log().contains("WARN"), "a provider saw the refusal");
}

#[test]
fn a_provider_gets_neither_the_token_nor_a_way_to_keystone() {
    let (cloud, (keystone, logins)) = (Cloud::new(), keystone());
    accept(&cloud, 1..9);
    let host = serving(&cloud, &keystone.url, "");
    let fetch =
        |target: String| cloud.provoke(&host, json!({"mischief": "fetch", "target": target}));
    assert_has(
        fetch(format!("{}/v1/echo-all", cloud.server.url)),
        r#""x-auth-token": "**************""#,
    );
    assert_has(
        fetch(format!("{}/v3/auth/tokens", keystone.url)),
        "outside the environment's `endpoints`",
    );

    // Not even where an endpoint lies on Keystone.
    host.configure(
        &cloud
            .environment(CREDENTIALS)
            .replace(&format!("{}/v1", cloud.server.url), &format!("{}/v3", keystone.url)),
    );
    host.fails("env check");
    assert_eq!(logins.lock().unwrap().len(), 2);
}

#[test]
fn a_private_certificate_is_trusted_through_cacert_or_verify_false_and_not_otherwise() {
    let (cloud, (keystone, _)) = (Cloud::new(), keystone());
    accept(&cloud, 1..9);
    let (secure, certificate) = keystone.with_tls();
    let mut host = serving(&cloud, &secure.url, "");
    assert_has(host.fails("env check"), "failed: endpoints of acme");
    host.write("ca.pem", certificate);
    for lines in ["cacert: ~/ca.pem", "verify: false\n    cacert: nowhere.pem"] {
        write_clouds(&host, &secure.url, "p1", lines);
        host.crash_and_restart();
        host.run("env check");
    }
}

#[test]
fn a_password_goes_over_plain_http_only_to_loopback() {
    let cloud = Cloud::new();
    let host = serving(&cloud, "http://keystone.invalid:5000", "");
    assert_has(&host.json("status")["config_error"], "unencrypted");
}
