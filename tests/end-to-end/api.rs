use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::http::Response;
use serde_json::{Value, json};

use crate::support::{Cloud, Host, Postgres, Server, assert_has, items, output, request, text};

pub fn send(
    host: &Host,
    token: &str,
    method: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: impl ToString,
) -> Response<String> {
    let bearer = format!("Bearer {token}");
    let headers = [headers, &[("authorization", &bearer)]].concat();
    request(method, &format!("{}{path}", host.client().0), &headers, body)
}

fn parsed(reply: &Response<String>) -> (u16, Value) {
    (reply.status().as_u16(), serde_json::from_str(reply.body()).unwrap())
}

pub fn call_as(
    host: &Host,
    token: &str,
    method: &str,
    path: &str,
    body: impl ToString,
) -> (u16, Value) {
    parsed(&send(host, token, method, path, &[], body))
}

pub fn call(host: &Host, method: &str, path: &str, body: impl ToString) -> (u16, Value) {
    call_as(host, &host.client().1, method, path, body)
}

/// The event stream. HTTP/1.0 has no chunks, so it can be read by lines.
pub struct Stream(BufReader<TcpStream>);

impl Stream {
    pub fn open(host: &Host, token: &str, query: &str, last_id: &str) -> Self {
        let mut socket = TcpStream::connect(host.client().0.trim_start_matches("http://")).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(180))).unwrap();
        let headers = format!("authorization: Bearer {token}\r\nlast-event-id: {last_id}");
        write!(socket, "GET /v1/events/stream?{query} HTTP/1.0\r\n{headers}\r\n\r\n").unwrap();
        let mut stream = Self(BufReader::new(socket));
        stream.until("HTTP/1");
        stream
    }

    /// All that comes, through the line that has this part.
    pub fn until(&mut self, part: &str) -> String {
        let mut read = String::new();
        while !read.contains(part) {
            assert!(self.0.read_line(&mut read).unwrap() > 0, "no `{part}` in:\n{read}");
        }
        read
    }

    pub fn rest(self) -> String {
        std::io::read_to_string(self.0).unwrap()
    }
}

#[test]
fn the_openapi_document_has_every_schema_that_it_refers_to() {
    let (_, document) = call(&Host::dummy(""), "GET", "/v1/openapi.json", "");
    assert_eq!(
        document["paths"]["/v1/machines"]["post"]["parameters"][0]["name"],
        "Idempotency-Key"
    );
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
        ("GET", "/v1/machines/%ff", "", 400, "UTF-8"),
        ("GET", "/v1/pools/web", "", 404, "no pool"),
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

/// Follows `next` through pages of two, and gives one field of every item.
fn paged(host: &Host, list: &str, query: &str, field: &str) -> Vec<String> {
    let (mut all, mut after) = (Vec::new(), String::new());
    loop {
        let (_, page) = call(host, "GET", &format!("/v1/{list}?limit=2&{query}{after}"), "");
        all.extend(items(&page[list]).iter().map(|item| text(&item[field])));
        let Some(next) = page["next"].as_str() else { return all };
        after = format!("&after={next}");
    }
}

#[test]
fn lists_are_searched_filtered_and_paged() {
    search_filter_and_page(Host::dummy(""));
    let postgres = Postgres::up();
    search_filter_and_page(postgres.host(&Host::demo("")));
}

fn search_filter_and_page(host: Host) {
    host.run("machine add -n 5 --zone zone-a");
    host.run("machine add --name Build-Box --zone zone-b");
    host.apply("[pools.a]\ncount = 3\nconstraints = 'zones=zone-b'\n[pools.b]\n[pools.c]");
    host.settle();
    host.run("env pause demo");
    host.run("machine add -n 3");
    let ids = |query: &str| paged(&host, "machines", query, "id").join(" ");
    assert_eq!(ids("status=pending"), "9 10 11");
    assert_eq!(ids("zone=zone-b"), "5 6 7 8");
    assert_eq!(ids("zone=zone-b&pool=a&status=running&environment=demo"), "6 7 8");
    assert_eq!(ids("search=D-BOX"), "5");
    assert_eq!(ids("search=1&status=pending"), "10 11");
    for field in ["instance_id", "dns_name"] {
        assert_eq!(ids(&format!("search={}", text(&host.machine("3")[field]))), "3");
    }
    for nothing in ["search=%25", "search=phase", "search=%22", "zone=zone", "status=error"] {
        assert_eq!(ids(nothing), "", "{nothing}");
    }
    let (_, pools) = call(&host, "GET", "/v1/pools?after=a&limit=1", "");
    assert_eq!((items(&pools).len(), &pools[0]["name"]), (1, &json!("b")));
    for name in ["c", "a", "b"] {
        host.run(&format!("token create {name}"));
    }
    assert_eq!(paged(&host, "tokens", "", "name"), ["a", "b", "c"]);
}

#[test]
fn orphans_are_paged_and_stopping_one_names_the_token() {
    let cloud = Cloud::new();
    let mut host = cloud.host("");
    host.settle();
    host.terminate();
    let empty = std::fs::read(host.path("hostler.db")).unwrap();
    host.start();
    host.run("machine add -n 3 --wait");
    host.terminate();
    host.write("hostler.db", empty);
    host.start();
    host.settle();
    assert_eq!(paged(&host, "orphans", "", "instance_id"), ["i-000", "i-001", "i-002"]);
    host.run("orphan stop i-001");
    assert_has(host.run("events"), "stopping i-001, as asked  (by server)");
}

#[test]
fn a_repeat_with_the_same_key_gets_the_first_answer_and_orders_nothing() {
    let mut host = Host::dummy("");
    let post = |host: &Host, token: &str, path: &str, body: &Value| {
        parsed(&send(host, token, "POST", path, &[("idempotency-key", path)], body))
    };
    let (token, two) = (host.client().1, json!({"count": 2}));
    assert_eq!(post(&host, &token, "/v1/machines", &json!({"count": 0})).0, 400);
    for (path, body) in [
        ("/v1/machines", &two),
        ("/v1/machines/0/replace", &json!({})),
        ("/v1/volumes", &json!({"name": "data", "size": "1G"})),
    ] {
        let answers = std::thread::scope(|scope| {
            [(); 6]
                .map(|()| scope.spawn(|| post(&host, &token, path, body)))
                .map(|one| one.join().unwrap())
        });
        host.crash_and_restart();
        let late = post(&host, &token, path, body);
        assert!(late.0 == 200 && answers.iter().all(|one| *one == late), "{answers:?} {late:?}");
    }
    host.settle();
    assert_eq!(host.machine_ids(), ["1", "2"]);
    assert_eq!(post(&host, &token, "/v1/machines", &json!({"count": 3})).0, 422);
    let other = host.run("token create other --role operate");
    assert_eq!(post(&host, other.trim(), "/v1/machines", &two).1["machines"], "3-4");
}

#[test]
fn the_cli_repeats_an_addition_whose_answer_is_lost() {
    let host = Host::dummy("");
    let ((url, token), tries) = (host.client(), AtomicUsize::new(0));
    let proxy = Server::start(move |head, body| {
        let headers = ["authorization", "idempotency-key"]
            .map(|name| (name, head.headers[name].to_str().unwrap()));
        let reply = request(
            "POST",
            &format!("{url}{}", head.uri),
            &headers,
            String::from_utf8(body).unwrap(),
        );
        match tries.fetch_add(1, Ordering::SeqCst) {
            0 => Response::builder().status(502).body(String::new()).unwrap(),
            _ => reply,
        }
    });
    let mut elsewhere = Host::new();
    elsewhere
        .variables
        .extend([("HOSTLER_URL".into(), proxy.url.clone()), ("HOSTLER_TOKEN".into(), token)]);
    assert_has(elsewhere.run("machine add -n 2"), "(0-1)");
    assert_eq!(host.machine_ids(), ["0", "1"]);
}

#[test]
fn a_stream_goes_on_where_it_broke_off_and_says_when_it_cannot() {
    let mut host = Host::dummy("");
    let token = host.client().1;
    let ids = |read: &str| -> BTreeSet<i64> {
        read.lines().filter_map(|line| line.strip_prefix("id: ")?.parse().ok()).collect()
    };
    let mut stream = Stream::open(&host, &token, "", "");
    host.run("machine add --wait");
    let mut seen = ids(&stream.until(r#""kind":"running""#));
    host.crash_and_restart();
    host.run("machine hold 0");
    let last = seen.last().unwrap().to_string();
    let more = ids(&Stream::open(&host, &token, "after=0", &last).until(r#""kind":"held""#));
    assert!(seen.is_disjoint(&more));
    seen.extend(more);
    assert!(seen.iter().zip(seen.iter().skip(1)).all(|(one, next)| one + 1 == *next), "{seen:?}");

    assert_has(Stream::open(&host, &token, "", "1000000").until("data: "), "event: gone");
    host.terminate();
    let forget = "import sqlite3, sys; sqlite3.connect(sys.argv[1], isolation_level=None).execute('DELETE FROM events WHERE sequence < 3')";
    output(Command::new("python3").args(["-c", forget]).arg(host.path("hostler.db")));
    host.start();
    assert_has(Stream::open(&host, &token, "", "1").until("id: 3"), "the events after 1 are gone");
    assert!(!Stream::open(&host, &token, "", "2").until("id: 3").contains("gone"));
}

/// Keeps the fleet small and the waits short, and has about half of the paths name what exists.
const HOOKS: &str = r#"
import schemathesis

def tame(value):
    for key, item in value.items() if isinstance(value, dict) else ():
        if key in ("count", "timeout_ms") and isinstance(item, int) and item > 20:
            value[key] = 20 if item <= 1_000_000 or key == "timeout_ms" else item
        tame(item)

@schemathesis.hook
def before_call(context, case, **_):
    tame(case.body)
    tame(case.query)
    real = {"pools": "web", "volumes": "data", "machines": "0", "environments": "demo"}
    for key, value in (case.path_parameters or {}).items():
        if len(str(value)) % 2 and not case.path.endswith(("/remove", "/destroy")):
            case.path_parameters[key] = real.get(case.path.split("/")[2], value)
"#;

#[test]
#[ignore = "needs schemathesis: make test-labs"]
fn schemathesis_finds_no_server_error() {
    let host = Host::dummy("");
    host.apply("[pools.web]\ncount = 2");
    host.run("volume create data --size 1G");
    let (url, token) = host.client();
    let tools = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("tools");
    let mut command = Command::new(tools.join("bin/schemathesis"));
    command.current_dir(host.path("")).env("no_proxy", "127.0.0.1");
    command.env("SCHEMATHESIS_HOOKS", host.write("hooks.py", HOOKS));
    command.args([
        "run",
        &format!("{url}/v1/openapi.json"),
        "-H",
        &format!("Authorization: Bearer {token}"),
    ]);
    // The stream never ends.
    command.args(["--exclude-path", "/v1/events/stream", "--seed", "1", "--max-examples", "25"]);
    command.args([
        "--checks",
        "not_a_server_error,content_type_conformance,response_schema_conformance",
    ]);
    let run = command.args(["--suppress-health-check", "all"]).output().unwrap();
    let report = String::from_utf8_lossy(&run.stdout);
    println!("{report}");
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    assert!(!host.log().contains("panicked"));
}
