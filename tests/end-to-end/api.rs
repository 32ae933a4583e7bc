use serde_json::{Value, json};

use crate::support::{Host, assert_has, items, request, text};

fn call(host: &Host, method: &str, path: &str, body: impl ToString) -> (u16, Value) {
    let (url, token) = host.client();
    let reply = request(
        method,
        &format!("{url}{path}"),
        &[("authorization", &format!("Bearer {token}"))],
        body,
    );
    (reply.status().as_u16(), serde_json::from_str(reply.body()).unwrap())
}

#[test]
fn every_route_in_the_openapi_document_needs_the_token() {
    let host = Host::dummy("");
    let (url, _) = host.client();
    let (_, document) = call(&host, "GET", "/v1/openapi.json", "");
    let routes = document["paths"].as_object().unwrap();
    assert!(routes.contains_key("/v1/status") && routes.len() > 10);
    for (path, methods) in routes {
        for method in methods.as_object().unwrap().keys() {
            for headers in [&[][..], &[("authorization", "Bearer wrong")]] {
                let reply = request(&method.to_uppercase(), &format!("{url}{path}"), headers, "{}");
                assert_eq!(reply.status(), 401, "{method} {path}");
            }
        }
    }
    let whole = document.to_string();
    for reference in whole.split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(document["components"]["schemas"].get(name).is_some(), "no schema for {name}");
    }
}

#[test]
fn machines_are_added_waited_for_and_paged() {
    let host = Host::dummy("");
    let (_, added) =
        call(&host, "POST", "/v1/machines", json!({"count": 5, "constraints": "mem=2G"}));
    let (_, progress) = call(
        &host,
        "POST",
        "/v1/wait",
        json!({"machines": added["machines"], "timeout_ms": 60000}),
    );
    assert_eq!(progress["counts"], json!({"running": 5}));
    let (_, page) = call(&host, "GET", "/v1/status?limit=3", "");
    let (_, rest) = call(&host, "GET", &format!("/v1/machines?after={}", text(&page["next"])), "");
    assert_eq!([items(&page["machines"]), items(&rest["machines"])].concat(), host.machines());
    assert_eq!(rest["next"], Value::Null);
}

#[test]
fn every_refusal_has_one_shape() {
    let host = Host::dummy("");
    for (method, path, body, status, cause) in [
        ("POST", "/v1/machines", r#"{"cuont": 2}"#, 422, "cuont"),
        ("POST", "/v1/machines", "{", 400, "EOF"),
        ("POST", "/v1/machines", r#"{"count": 1000001}"#, 400, "1000000"),
        ("GET", "/v1/machines?limit=9999", "", 400, "at most 5000"),
        ("GET", "/v1/machines/9", "", 404, "no machine"),
        ("GET", "/v1/nothing", "", 404, "no such route"),
        ("PUT", "/v1/status", "", 405, "method"),
    ] {
        let (answered, problem) = call(&host, method, path, body);
        assert_eq!(answered, status, "{method} {path}: {problem}");
        assert_has(text(&problem["error"]), cause);
    }
}

#[test]
fn a_remote_client_needs_only_the_url_and_token() {
    let host = Host::dummy("");
    let ((url, token), mut elsewhere) = (host.client(), Host::new());
    elsewhere.variables.extend([("HOSTLER_URL".into(), url), ("HOSTLER_TOKEN".into(), token)]);
    elsewhere.run("machine add --wait");
    elsewhere.variables.insert("HOSTLER_TOKEN".into(), "wrong".into());
    assert_has(elsewhere.fails("status"), "token is missing or wrong");
}
