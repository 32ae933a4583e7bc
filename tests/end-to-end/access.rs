//! Tokens: what each may do, and the trace that it leaves.

mod limits;
mod scopes;
mod tls;

use serde_json::{Value, json};

use crate::api::{Stream, call, call_as, send};
use crate::check_in::{check_in, published, secret};
use crate::support::{Cloud, Host, Postgres, assert_has, eventually, items, request, text};

fn create(host: &Host, line: &str) -> String {
    host.run(&format!("token create {line}")).trim().into()
}

/// A CLI elsewhere, with this token.
fn holder(host: &Host, token: &str) -> Host {
    let mut elsewhere = Host::new();
    elsewhere.variables.insert("HOSTLER_URL".into(), host.client().0);
    elsewhere.variables.insert("HOSTLER_TOKEN".into(), token.into());
    elsewhere
}

/// The method, path and description of each.
fn operations(host: &Host) -> Vec<(String, String, Value)> {
    let (_, document) = call(host, "GET", "/v1/openapi.json", "");
    let mut all = Vec::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        let methods = methods.as_object().unwrap().iter();
        all.extend(methods.map(|(method, one)| (method.to_uppercase(), path.clone(), one.clone())));
    }
    all
}

#[test]
fn every_route_gives_exactly_the_access_that_the_document_states() {
    let cloud = Cloud::new();
    let host = published(&cloud);
    host.apply("[pools.web]\ncount = 0");
    let roles = ["read", "operate", "admin"];
    // Each with its kind, and what it is limited to.
    let mut callers = vec![(None, "none", ""), (Some("wrong".into()), "none", "")];
    for role in roles {
        for (limit, words) in [("", ""), ("environments", "-e acme"), ("pools", "--pool web")] {
            let token = create(&host, &format!("{role}{limit} --role {role} {words}"));
            callers.push((Some(token), role, limit));
        }
    }
    callers.push((Some(create(&host, "revoked --role admin")), "none", ""));
    host.run("token revoke revoked");
    host.run("machine add --wait");
    callers.push((Some(host.client().1), "admin", ""));
    callers.push((Some(secret(&cloud, "i-000")), "launch", ""));
    callers.push((Some(check_in(&cloud, &host, "i-000")), "machine", ""));
    // So that its token outlives its own request to be removed.
    host.run("machine hold 0");

    let (operations, url) = (operations(&host), host.client().0);
    assert!(operations.len() > 40);
    for (method, path, operation) in &operations {
        let needed = text(&operation["x-access"]);
        assert_eq!(items(&operation["security"]).is_empty(), needed == "anyone", "{path}");
        let changes = method != "GET" && path != "/v1/wait";
        assert!(!changes || !["anyone", "read"].contains(&needed.as_str()), "{path}");
        // What is asked is refused or changes nothing, but only once the caller has been let in.
        let path = path.replace("{name}", "nothing").replace("{machine}", "nothing");
        for (token, kind, limit) in &callers {
            let rank = |word: &str| roles.iter().position(|role| *role == word);
            let narrow =
                !limit.is_empty() && !items(&operation["x-limits"]).contains(&json!(limit));
            let expected = match (rank(&needed), rank(kind)) {
                (Some(needed), Some(own)) => (own < needed || narrow).then_some(403),
                _ => (needed != "anyone" && needed != *kind).then_some(401),
            };
            let bearer = token.as_ref().map(|token| format!("Bearer {token}"));
            let headers = Vec::from_iter(bearer.as_deref().map(|one| ("authorization", one)));
            let reply = request(method, &format!("{url}{path}?after=x&x=x"), &headers, "{");
            let (status, case) =
                (reply.status().as_u16(), format!("{method} {path} {kind} {limit}"));
            assert_eq!([401, 403].contains(&status).then_some(status), expected, "{case}");
            assert!(status < 429, "{case}: {}", reply.body());
        }
    }
}

#[test]
fn every_change_is_an_event_that_names_its_token() {
    let host = Host::dummy("");
    let token = create(&host, "ops --role admin");
    let steps = [
        ("/v1/machines", json!({"count": 3})),
        ("/v1/machines/{machine}/options", json!({"options": {"colour": "red"}})),
        ("/v1/holds", json!({"machines": ["1"]})),
        ("/v1/ports", json!({"machine": "1", "open": ["80"]})),
        ("/v1/volumes", json!({"name": "it", "size": "1G", "machine": "1"})),
        ("/v1/volumes/{name}/attach", json!({"machine": "1"})),
        ("/v1/volumes/{name}/detach", json!({})),
        ("/v1/volumes/{name}/remove", json!({})),
        ("/v1/machines/{machine}/replace", json!({})),
        ("/v1/removals", json!({"machines": ["2"]})),
        ("/v1/apply", json!({"pools": {"it": {"machines": {"count": 1}}}})),
        ("/v1/pools/{name}/scale", json!({"count": 2})),
        ("/v1/pools/{name}/roll", json!({})),
        ("/v1/pools/{name}/remove", json!({})),
        ("/v1/tokens", json!({"name": "it", "role": "read"})),
        ("/v1/tokens/{name}/revoke", json!({})),
        ("/v1/environments/{name}/pause", json!({})),
        ("/v1/retries", json!({"machines": ["late"]})),
        ("/v1/environments/{name}/resume", json!({})),
        ("/v1/environments/{name}/destroy", json!({})),
    ];
    let named = || {
        let events = host.json("events -n 5000");
        items(&events).iter().filter(|event| event["token"] == "ops").count()
    };
    for (route, body) in &steps {
        if *route == "/v1/retries" {
            host.run("machine add --name late");
        }
        let name = if route.contains("environments") { "demo" } else { "it" };
        let (path, before) = (route.replace("{machine}", "0").replace("{name}", name), named());
        let (status, answer) = call_as(&host, &token, "POST", &path, body);
        assert_eq!(status, 200, "{path}: {answer}");
        assert!(named() > before, "{path} left no event");
    }
    // The first two change nothing, and the others have tests of their own.
    let others = ["/v1/wait", "/check", "/v1/orphans/stop", "/v1/agent/"];
    for (_, path, _) in operations(&host).iter().filter(|(method, ..)| method != "GET") {
        let tried = steps.iter().any(|(route, _)| route == path);
        assert!(tried || others.iter().any(|other| path.contains(other)), "{path} is not tried");
    }
    assert_has(host.run("events -n 5000"), "ops: created, role admin  (by server)");
}

#[test]
fn a_machines_changes_name_it() {
    let cloud = Cloud::new();
    let host = published(&cloud);
    host.run("machine add --wait");
    let token = check_in(&cloud, &host, "i-000");
    let status = json!({"status": "busy"});
    for (route, body) in
        [("report", &status), ("report", &status), ("hold", &json!({})), ("remove", &json!({}))]
    {
        assert_eq!(call_as(&host, &token, "POST", &format!("/v1/agent/{route}"), body).0, 200);
    }
    let events = host.json("events");
    let own = items(&events).iter().filter(|event| event["token"] == "machine 0");
    let messages: Vec<_> = own.map(|event| text(&event["message"])).collect();
    assert_eq!(messages, ["checked in", "status: busy", "for 1day", "it asked to go"]);
}

#[test]
fn a_secret_is_shown_once_and_stored_nowhere() {
    let mut host = Host::dummy("");
    let token = create(&host, "CI --role operate --ttl 30d");
    assert_has(host.fails("token create ci"), "there is a token `ci`");
    assert_has(host.fails("token create server"), "the server's own token");
    assert_has(host.fails("token create x -e dem"), "did you mean `demo`?");
    assert_has(host.fails("token create x --pool web"), "no pool `web`");
    assert_has(host.run("token list"), "operate");
    host.crash_and_restart();
    holder(&host, &token).run("machine add");
    assert_has(
        holder(&host, &token).fails("token list"),
        "has the role operate, and this needs admin",
    );
    let shown = host.run("token list --json") + &host.run("events --json");
    host.terminate();
    let stored = std::fs::read(host.path("hostler.db")).unwrap();
    assert!(!(shown + &host.log() + &String::from_utf8_lossy(&stored)).contains(&token));
}

#[test]
fn revoking_a_token_ends_its_stream_and_its_held_request() {
    let host = Host::dummy("");
    let token = create(&host, "watcher");
    let mut stream = Stream::open(&host, &token, "", "");
    let held = "/v1/events?after=1000000&timeout_ms=60000";
    std::thread::scope(|scope| {
        let held = scope.spawn(|| call_as(&host, &token, "GET", held, "").0);
        host.run("machine add");
        stream.until("added");
        host.run("token revoke watcher");
        assert_eq!(held.join().unwrap(), 401);
    });
    let rest = stream.rest();
    assert_has(&rest, "event: ended");
    assert!(!rest.contains("watcher: revoked"));
}

#[test]
fn an_expired_token_says_so_and_gives_up_its_name() {
    let host = Host::dummy("");
    let token = create(&host, "brief --ttl 3s");
    // On a slow machine, the stream is refused with the same words.
    assert_has(Stream::open(&host, &token, "", "").rest(), "`brief` expired at");
    assert_has(holder(&host, &token).fails("status"), "`brief` expired at");
    assert_has(host.run("token list"), "expired");
    eventually("the name was free", || {
        call(&host, "POST", "/v1/tokens", json!({"name": "brief", "role": "read"})).0 == 200
    });
}

#[test]
fn servers_that_share_a_database_share_tokens_keys_and_revocations() {
    let postgres = Postgres::up();
    let [one, other] = [(); 2].map(|()| postgres.host(&Host::demo("")));
    let token = create(&one, "ci --role operate -e demo --ttl 1h");
    let mut stream = Stream::open(&other, &token, "", "");
    let add = |host| send(host, &token, "POST", "/v1/machines", &[("idempotency-key", "k")], "{}");
    let [first, second] = std::thread::scope(|scope| {
        [&one, &other].map(|host| scope.spawn(move || add(host))).map(|sent| sent.join().unwrap())
    });
    assert_eq!((first.status().as_u16(), first.body()), (200, second.body()));
    stream.until("added");
    assert_eq!(other.machine_ids(), ["0"]);
    one.run("token revoke ci");
    assert_eq!(add(&other).status(), 401);
    assert_has(stream.rest(), "event: ended");
}
