//! A make-believe cloud, kept in the environment's `state`. Delete it once you call a real one.

use hostler_sdk::http::{Method, Response};
use hostler_sdk::{Result, state};
use serde_json::{Value, json};

use crate::api::Query;

const PAGE: u32 = 100;

pub fn answer(method: &Method, path: &str, query: Query, body: Option<Value>) -> Result<Response> {
    let asked = |key| query.iter().find(|pair| pair.0 == key).map_or("", |pair| pair.1);
    let found = match (method, path) {
        (_, "/account") => Some(json!({"id": "simulated"})),
        (_, "/sizes") => Some(json!([
            {"name": "small", "cores": 1, "memory_mib": 2048, "price": 1, "zones": ["a", "b"]},
            {"name": "large", "cores": 8, "memory_mib": 32768, "price": 9, "zones": ["a"]},
        ])),
        (_, "/images") => Some(match asked("name") {
            name @ ("ubuntu-24.04" | "debian-13") => json!([{"id": name}]),
            _ => json!([]),
        }),
        (Method::Post, "/servers") => Some(create(&body.unwrap_or_default())?),
        (_, "/servers") => Some(list(asked("label"), asked("after"))?),
        _ => state::transact(|change| {
            let Some(mut server) = change.get::<Value>(path)? else { return Ok(None) };
            if let Some(body) = &body {
                server["labels"] = body["labels"].clone();
                change.put(path, &server)?;
            } else if matches!(method, Method::Delete) {
                change.delete(path);
            }
            Ok(Some(server))
        })?,
    };
    Ok(found.map_or(Response::new(404, "{}"), |found| Response::new(200, found.to_string())))
}

fn create(wanted: &Value) -> Result<Value> {
    state::transact(|change| {
        let number = change.get::<u32>("created")?.unwrap_or(0) + 1;
        let server = json!({
            "id": format!("s-{number:06}"),
            "status": "running",
            "size": wanted["size"],
            "zone": wanted["zone"],
            // A range for documentation: nothing answers there.
            "ip": format!("2001:db8::{:x}:{:x}", number >> 16, number & 0xffff),
            "labels": wanted["labels"],
        });
        change.put("created", &number)?;
        change.put(&format!("/servers/s-{number:06}"), &server)?;
        Ok(server)
    })
}

fn list(label: &str, after: &str) -> Result<Value> {
    let (key, value) = label.split_once('=').unwrap_or_default();
    let page = state::scan::<Value>("/servers/", Some(after).filter(|key| !key.is_empty()), PAGE)?;
    let next = page.get(PAGE as usize - 1).map(|(last, _)| last);
    let servers = page.iter().map(|(_, server)| server);
    let servers: Vec<_> = servers.filter(|server| server["labels"][key] == value).collect();
    Ok(json!({"servers": servers, "next": next}))
}
