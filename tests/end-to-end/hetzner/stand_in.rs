//! One project of Hetzner Cloud, as its API reference describes it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::http::Response;
use axum::http::request::Parts;
use serde_json::{Value, json};

use crate::support::{Server, items, text};

pub const TOKEN: &str = "hetzner-secret-81d2c7";
/// Valid, for a project that holds nothing.
pub const OTHER_TOKEN: &str = "hetzner-secret-other";

type Query = BTreeMap<String, String>;
/// A status and an error's code.
type Refusal = (u16, &'static str);
type Answer = Result<Value, Refusal>;

const INVALID: Refusal = (422, "invalid_input");
const NOT_FOUND: Refusal = (404, "not_found");

#[derive(Default)]
pub struct Project {
    pub servers: BTreeMap<u64, Value>,
    pub firewalls: BTreeMap<u64, Value>,
    /// The bodies of the requests that made a server.
    pub created: Vec<Value>,
    pub sold_out: Vec<&'static str>,
    pub server_limit: Option<usize>,
    /// The next creations are refused for their rate.
    pub throttled: u32,
    /// The next creations are carried out, and answered by a gateway's error.
    pub lost: u32,
    /// The oldest server is deleted after each of the next pages of servers.
    pub churn: u32,
    last_id: u64,
}

pub struct StandIn {
    project: Arc<Mutex<Project>>,
    pub server: Server,
}

impl StandIn {
    pub fn start() -> Self {
        let project = Arc::new(Mutex::new(Project { last_id: 4_200_000, ..Project::default() }));
        let served = project.clone();
        let server =
            Server::start(move |head, body| serve(&mut served.lock().unwrap(), &head, &body));
        Self { project, server }
    }

    pub fn project(&self) -> MutexGuard<'_, Project> {
        self.project.lock().unwrap()
    }
}

fn serve(project: &mut Project, head: &Parts, body: &[u8]) -> Response<String> {
    let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let query = query.into_owned().collect();
    let path: Vec<_> = head.uri.path().trim_start_matches("/v1/").split('/').collect();
    let (method, body) = (head.method.as_str(), serde_json::from_slice(body).unwrap_or_default());
    let token = head.headers.get("authorization").and_then(|value| value.to_str().ok());
    let answer = match token.and_then(|token| token.strip_prefix("Bearer ")) {
        Some(TOKEN) => project.answer(method, &path, &query, &body),
        Some(OTHER_TOKEN) => Project::default().answer(method, &path, &query, &body),
        _ => Err((401, "unauthorized")),
    };
    let (status, body) = match answer {
        Ok(Value::Null) => (204, String::new()),
        Ok(body) => (if method == "POST" { 201 } else { 200 }, body.to_string()),
        Err((status, code)) => {
            let error = json!({"code": code, "message": code.replace('_', " "), "details": null});
            (status, json!({"error": error}).to_string())
        }
    };
    Response::builder().status(status).body(body).unwrap()
}

fn server_types() -> Vec<Value> {
    let types = [
        ("cx22", "x86", 4, 0.004),
        ("cx23", "x86", 4, 0.008),
        ("cx33", "x86", 8, 0.013),
        ("cax11", "arm", 4, 0.009),
    ];
    let locations = ["fsn1", "nbg1", "hel1", "ash"];
    let describe = |(name, architecture, memory, price): (&str, &str, u32, f64)| {
        let ended = (name == "cx22").then(|| json!({"unavailable_after": "2026-01-01T00:00:00Z"}));
        json!({
            "name": name, "architecture": architecture, "cores": memory / 2, "memory": memory, "disk": memory * 10,
            "locations": locations.map(|at| json!({"name": at, "deprecation": ended, "available": true})),
            "prices": locations.map(|at| json!({"location": at, "price_hourly": {"net": format!("{price:.10}")}})),
        })
    };
    types.map(describe).into()
}

fn images() -> Vec<Value> {
    let image = |(id, architecture)| json!({"id": id, "name": "ubuntu-24.04", "architecture": architecture});
    [(161, "x86"), (162, "arm")].map(image).into()
}

fn page(what: &str, all: impl IntoIterator<Item = Value>, query: &Query) -> Value {
    let matches = |one: &Value| {
        let mut terms = query.get("label_selector").into_iter().flat_map(|all| all.split(','));
        let fits = |key: &&str| query.get(*key).is_none_or(|wanted| one[key] == *wanted);
        ["name", "architecture"].iter().all(fits)
            && terms.all(|term| {
                term.split_once('=').is_some_and(|(key, value)| one["labels"][key] == value)
            })
    };
    let mut all: Vec<_> = all.into_iter().filter(matches).collect();
    if query.get("sort").is_some_and(|sort| sort == "id:desc") {
        all.reverse();
    }
    let number =
        |key, default| query.get(key).map_or(default, |text: &String| text.parse().unwrap());
    let (page, size): (usize, usize) = (number("page", 1), number("per_page", 25).min(50));
    let last = all.len().div_ceil(size).max(1);
    let pagination = json!({
        "page": page, "per_page": size, "next_page": (page < last).then_some(page + 1),
        "last_page": last, "total_entries": all.len(),
    });
    json!({what: all.chunks(size).nth(page - 1).unwrap_or_default(), "meta": {"pagination": pagination}})
}

/// Up to 63 letters, digits and `signs`, with no sign at either end.
fn is_word(word: &str, signs: &[char]) -> bool {
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || signs.contains(&letter);
    (1..=63).contains(&word.len()) && word.chars().all(allowed) && word.trim_matches(signs) == word
}

fn check_labels(labels: &Value) -> Result<(), Refusal> {
    let word = |word: &str| is_word(word, &['-', '_', '.']);
    let fits = |(key, value): (&String, &Value)| {
        key.splitn(2, '/').all(word) && (value == "" || word(&text(value)))
    };
    labels.as_object().unwrap().iter().all(fits).then_some(()).ok_or(INVALID)
}

fn applied(server: &mut Value) -> &mut Vec<Value> {
    server["public_net"]["firewalls"].as_array_mut().unwrap()
}

fn take(count: &mut u32) -> bool {
    std::mem::replace(count, count.saturating_sub(1)) > 0
}

impl Project {
    fn answer(&mut self, method: &str, path: &[&str], query: &Query, body: &Value) -> Answer {
        let id = path.get(1).and_then(|id| id.parse::<u64>().ok()).unwrap_or_default();
        let action = json!({"action": {"id": 1, "status": "running"}});
        match (method, path) {
            ("GET", ["locations"]) => Ok(page("locations", [json!({"name": "fsn1"})], query)),
            ("GET", ["server_types"]) => Ok(page("server_types", server_types(), query)),
            ("GET", ["images"]) => Ok(page("images", images(), query)),
            ("GET", ["images", _]) => {
                Ok(json!({"image": images().iter().find(|one| one["id"] == id).ok_or(NOT_FOUND)?}))
            }
            ("POST", ["servers"]) => self.create_server(body),
            ("GET", ["servers"]) => {
                let listed = page("servers", self.servers.values().cloned(), query);
                if take(&mut self.churn) {
                    self.servers.pop_first();
                }
                Ok(listed)
            }
            ("GET", ["servers", _]) => {
                Ok(json!({"server": self.servers.get(&id).ok_or(NOT_FOUND)?}))
            }
            ("PUT", ["servers", _]) => {
                check_labels(&body["labels"])?;
                let server = self.servers.get_mut(&id).ok_or(NOT_FOUND)?;
                server["labels"] = body["labels"].clone();
                Ok(json!({"server": server}))
            }
            ("DELETE", ["servers", _]) => self.servers.remove(&id).map(|_| action).ok_or(NOT_FOUND),
            ("POST", ["firewalls"]) => {
                check_labels(&body["labels"])?;
                let id =
                    self.admit(self.firewalls.values().any(|one| one["name"] == body["name"]))?;
                let firewall =
                    json!({"id": id, "name": body["name"], "labels": body["labels"], "rules": []});
                self.firewalls.insert(id, firewall.clone());
                Ok(json!({"firewall": firewall, "actions": []}))
            }
            ("GET", ["firewalls"]) => {
                Ok(page("firewalls", self.firewalls.values().cloned(), query))
            }
            (_, ["firewalls", _, ..]) if !self.firewalls.contains_key(&id) => Err(NOT_FOUND),
            ("GET", ["firewalls", _]) => Ok(json!({"firewall": self.firewalls[&id]})),
            ("DELETE", ["firewalls", _]) => {
                if self
                    .servers
                    .values_mut()
                    .any(|one| applied(one).iter().any(|one| one["id"] == id))
                {
                    return Err((422, "resource_in_use"));
                }
                self.firewalls.remove(&id);
                Ok(Value::Null)
            }
            ("POST", ["firewalls", _, "actions", action]) => {
                self.act_on_firewall(id, action, body).map(|()| json!({"actions": []}))
            }
            _ => Err(NOT_FOUND),
        }
    }

    fn admit(&mut self, name_is_taken: bool) -> Result<u64, Refusal> {
        self.last_id += 1;
        if name_is_taken { Err((409, "uniqueness_error")) } else { Ok(self.last_id) }
    }

    fn create_server(&mut self, wanted: &Value) -> Answer {
        if take(&mut self.throttled) {
            return Err((429, "rate_limit_exceeded"));
        }
        check_labels(&wanted["labels"])?;
        let types = server_types();
        let server_type =
            types.iter().find(|one| one["name"] == wanted["server_type"]).ok_or(INVALID)?;
        let fits = |image: &Value| {
            text(&wanted["image"]).parse().ok() == image["id"].as_u64()
                && image["architecture"] == server_type["architecture"]
        };
        let firewalls =
            items(&wanted["firewalls"]).iter().map(|one| one["firewall"].as_u64().unwrap());
        let valid = is_word(&text(&wanted["name"]), &['-', '.'])
            && images().iter().any(fits)
            && items(&server_type["locations"])
                .iter()
                .any(|at| at["name"] == wanted["location"] && at["deprecation"].is_null())
            && text(&wanted["user_data"]).len() <= 32 << 10
            && firewalls.clone().all(|id| self.firewalls.contains_key(&id));
        match () {
            () if !valid => return Err(INVALID),
            () if self.sold_out.iter().any(|at| wanted["location"] == *at) => {
                return Err((412, "resource_unavailable"));
            }
            () if self.server_limit == Some(self.servers.len()) => {
                return Err((403, "resource_limit_exceeded"));
            }
            () => {}
        }
        let id = self.admit(self.servers.values().any(|one| one["name"] == wanted["name"]))?;
        let mut server = json!({
            "id": id, "name": wanted["name"], "status": "running", "labels": wanted["labels"],
            "location": {"name": wanted["location"]}, "server_type": server_type, "private_net": [],
            "public_net": {
                "ipv4": {"ip": format!("203.0.113.{}", id % 256), "dns_ptr": format!("static.{id}.invalid")},
                "ipv6": {"ip": format!("2001:db8:{:x}::/64", id % 65536), "dns_ptr": []},
                "firewalls": Vec::from_iter(firewalls.map(|id| json!({"id": id, "status": "applied"}))),
            },
        });
        self.servers.insert(id, server.clone());
        self.created.push(wanted.clone());
        server["status"] = "initializing".into();
        if take(&mut self.lost) { Err((502, "bad_gateway")) } else { Ok(json!({"server": server})) }
    }

    fn act_on_firewall(&mut self, id: u64, action: &str, body: &Value) -> Result<(), Refusal> {
        let (key, joins) = match action {
            "apply_to_resources" => ("apply_to", true),
            "remove_from_resources" => ("remove_from", false),
            "set_rules" => {
                let fits = |rule: &Value| {
                    let has_ports = rule["protocol"] == "tcp" || rule["protocol"] == "udp";
                    rule["port"].is_string() == has_ports && items(&rule["source_ips"]).len() <= 100
                };
                let rules = items(&body["rules"]);
                (rules.len() <= 50 && rules.iter().all(fits)).then_some(()).ok_or(INVALID)?;
                self.firewalls.get_mut(&id).unwrap()["rules"] = rules.into();
                return Ok(());
            }
            _ => return Err(NOT_FOUND),
        };
        let server = self.servers.get_mut(&body[key][0]["server"]["id"].as_u64().unwrap());
        let firewalls = applied(server.ok_or((422, "firewall_resource_not_found"))?);
        if joins && firewalls.iter().any(|one| one["id"] == id) {
            return Err((422, "firewall_already_applied"));
        }
        firewalls.retain(|one| one["id"] != id);
        firewalls.extend(joins.then(|| json!({"id": id, "status": "applied"})));
        Ok(())
    }
}
