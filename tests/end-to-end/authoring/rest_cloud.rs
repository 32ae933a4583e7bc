//! The REST cloud that both templates are written for, over real HTTP.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::http::Response;
use serde_json::{Value, json};

use crate::support::{Server, TOKEN};

pub type Servers = Arc<Mutex<BTreeMap<String, Value>>>;

/// The zone `a` is sold out.
pub fn start() -> (Server, Servers) {
    let servers = Servers::default();
    let shared = servers.clone();
    let server = Server::start(move |head, body| {
        let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let query: BTreeMap<_, _> = query.collect();
        let mut body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let (path, mut servers) = (head.uri.path(), shared.lock().unwrap());
        let id = path.trim_start_matches("/v1/servers/");
        let (status, answer) = match (head.method.as_str(), path) {
            _ if head.headers["authorization"] != format!("Bearer {TOKEN}") => (401, json!({})),
            (_, "/v1/account") => (200, json!({"id": "real"})),
            (_, "/v1/sizes") => (
                200,
                json!([{"name": "s", "cores": 1, "memory_mib": 1024, "price": 1, "zones": ["a", "b"]}]),
            ),
            (_, "/v1/images") if query["name"] == "ubuntu-24.04" => (200, json!([{"id": "u24"}])),
            (_, "/v1/images") => (200, json!([])),
            ("POST", _) if body["zone"] == "a" => (503, json!({"code": "sold_out"})),
            ("POST", _) => {
                let id = uuid::Uuid::new_v4().to_string();
                (body["id"], body["status"], body["ip"]) =
                    (json!(id), json!("running"), json!("192.0.2.1"));
                servers.insert(id, body.clone());
                (201, body)
            }
            (_, "/v1/servers") => {
                let (key, value) = query["label"].split_once('=').unwrap();
                let found = servers.values().filter(|server| server["labels"][key] == value);
                (200, json!({"servers": Vec::from_iter(found), "next": null}))
            }
            _ if !servers.contains_key(id) => (404, json!({})),
            ("DELETE", _) => (200, json!(servers.remove(id))),
            ("PUT", _) => {
                servers.get_mut(id).unwrap()["labels"] = body["labels"].take();
                (200, servers[id].clone())
            }
            _ => (200, servers[id].clone()),
        };
        Response::builder().status(status).body(answer.to_string()).unwrap()
    });
    (server, servers)
}
