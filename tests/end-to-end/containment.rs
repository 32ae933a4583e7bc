//! A provider misbehaves in one environment, while the same component serves another.

use std::net::UdpSocket;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::Response;
use serde_json::{Value, json};

use crate::support::{Cloud, Host, Server, assert_has, eventually, refuse, request, text};

/// The environment `acme` is on `cloud`, and `calm` on `calm`.
struct Pair {
    cloud: Cloud,
    calm: Cloud,
    host: Host,
}

impl Pair {
    /// `acme` has these lines too.
    fn new(lines: &str) -> Self {
        let (cloud, calm) = (Cloud::new(), Cloud::new());
        let mut host = cloud.unstarted_host("");
        let other = calm.environment("").replace("environments.acme", "environments.calm");
        host.configure(&(cloud.environment(lines) + &other));
        host.start();
        Self { cloud, calm, host }
    }

    #[track_caller]
    fn calm_goes_on(&self) {
        let before = self.calm.launched();
        self.host.run("machine add -e calm --wait");
        assert_eq!(self.calm.launched(), before + 1);
    }

    /// Has `acme` misbehave while `calm` starts a machine, and gives what the host made of it.
    fn provoke(&self, order: Value) -> String {
        std::thread::scope(|scope| {
            let asked = self.cloud.calls("image");
            let provoked = scope.spawn(|| self.cloud.provoke(&self.host, order));
            eventually("the provider had its order", || self.cloud.calls("image") > asked);
            self.calm_goes_on();
            provoked.join().unwrap()
        })
    }

    fn fetch(&self, target: String, headers: Value) -> String {
        self.provoke(json!({"mischief": "fetch", "target": target, "headers": headers}))
    }

    fn url(&self, path: &str) -> String {
        format!("{}{path}", self.cloud.server.url)
    }

    /// Each call has an instance of its own, so the next one works.
    #[track_caller]
    fn acme_recovers(&self) {
        self.cloud.behave("image");
        self.host.run("machine add -e acme --wait");
    }
}

/// A server that no provider is granted, and the count of its visits.
fn bystander() -> (Server, Arc<AtomicUsize>) {
    let visits = Arc::new(AtomicUsize::new(0));
    let counted = visits.clone();
    let count = move |_, _| Response::new(counted.fetch_add(1, Ordering::Relaxed).to_string());
    (Server::start(count), visits)
}

#[test]
fn an_endless_loop_or_sleep_ends_at_the_call_timeout() {
    let pair = Pair::new("call-timeout = '3s'");
    for hang in ["spin", "sleep"] {
        assert_has(pair.provoke(json!({"mischief": hang})), "no answer within 3s");
    }
    pair.acme_recovers();
}

#[test]
fn an_endless_loop_ends_long_before_a_long_call_timeout() {
    let pair = Pair::new("call-timeout = '1h'");
    pair.cloud.on("start", |_, _| Ok(json!({"mischief": "spin"})));
    pair.host.run("machine add -e acme");
    eventually("it began to spin", || pair.cloud.calls("start") > 0);
    pair.calm_goes_on();
    pair.host.until_message("0", "it computed for over 10s");
}

#[test]
fn a_trap_fails_its_call_alone() {
    let pair = Pair::new("");
    assert_has(pair.provoke(json!({"mischief": "trap"})), "the provider crashed");
    assert_has(pair.host.log(), "the probe was told to");
    assert_has(pair.provoke(json!({"mischief": "recurse"})), "call stack exhausted");
    pair.acme_recovers();
}

#[test]
fn memory_handles_and_state_run_out_for_the_hoarder_alone() {
    let pair = Pair::new("");
    for (hoard, limit) in [
        ("hoard-memory", "over 128 MiB"),
        ("hoard-handles", "the provider crashed: resource table has no free keys"),
        ("hoard-state", "state is full"),
    ] {
        assert_has(pair.provoke(json!({"mischief": hoard})), limit);
    }
    let stash = json!({"mischief": "stash", "target": "key"});
    assert_eq!(pair.calm.provoke_in(&pair.host, "calm", stash), "stashed");
    pair.acme_recovers();
}

#[test]
fn a_log_flood_is_cut_off_over_many_calls_too() {
    let pair = Pair::new("");
    let began = std::time::Instant::now();
    eventually("it was cut off", || {
        pair.provoke(json!({"mischief": "flood-log"}));
        pair.host.log().contains("prints too much")
    });
    pair.provoke(json!({"mischief": "flood-log"}));
    let (log, minutes) = (pair.host.log(), began.elapsed().as_secs() as usize / 60 + 1);
    assert!(log.matches("flood ").count() <= 1000 * minutes && !log.contains('\x1b'));
    pair.calm.provoke_in(&pair.host, "calm", json!({"mischief": "trap"}));
    assert_has(pair.host.log(), "the probe was told to");
}

#[test]
fn huge_replies_requests_and_results_are_refused() {
    let pair = Pair::new("");
    assert_has(pair.fetch(pair.url("/v1/huge"), json!({})), "length limit exceeded");
    let huge_request = json!({"mischief": "huge-request", "target": pair.url("/v1/sink")});
    assert_has(pair.provoke(huge_request), "unfinished or too large");
    assert_eq!(pair.cloud.calls("sink"), 0);
    assert_has(pair.provoke(json!({"mischief": "huge-result"})), "the provider crashed");
    pair.acme_recovers();
}

#[test]
fn paging_ends_whether_tokens_repeat_or_pages_are_many_or_large() {
    let pair = Pair::new("");
    pair.host.settle();
    let check =
        || String::from_utf8(pair.host.command("env check acme").output().unwrap().stdout).unwrap();
    for (padding, limit) in [(0, "pages do not end"), (12 << 20, "add up to over 32 MiB")] {
        pair.cloud.on("zones", move |_, call| {
            let page: u32 = call["page"].as_str().map_or(0, |page| page.parse().unwrap());
            Ok(json!({"next": (page + 1).to_string(), "padding": padding}))
        });
        assert_has(check(), limit);
    }
    pair.cloud.on("list", |_, _| Ok(json!({"instances": [], "next": "again"})));
    eventually("the audit was cut off", || pair.host.run("status").contains("pages do not end"));
    pair.calm_goes_on();
}

#[test]
fn an_instance_with_a_foreign_nonce_is_neither_bound_nor_stopped() {
    let pair = Pair::new("");
    pair.calm_goes_on();
    let theirs = pair.calm.world().instances["i-000"].clone();
    let claimed = theirs.clone();
    pair.cloud.on("start", move |_, _| Ok(json!({"instances": [claimed], "complete": true})));
    pair.host.run("machine add -e acme");
    pair.host.until_message("1", "an instance of another launch");

    pair.cloud.on("list", move |_, _| Ok(json!({"instances": [theirs]})));
    eventually("it was an orphan", || pair.host.run("orphan list -e acme").contains("i-000"));
    pair.calm_goes_on();
    assert_eq!(pair.host.machine("1")["instance_id"], Value::Null);
    assert_eq!(pair.host.machine("0")["status"], "running");
    assert_eq!((pair.cloud.calls("stop"), pair.calm.calls("stop")), (0, 0));
}

#[test]
fn escapes_and_html_in_names_stay_text() {
    const HTML: &str = "<script>alert(1)</script>";
    let pair = Pair::new("");
    let name_next = |id: String| {
        pair.cloud.on("start", move |world, launch| {
            let mut instance = world.start(launch)?["instances"][0].take();
            world.instances.remove(&text(&instance["id"]));
            (instance["id"], instance["name"]) = (id.as_str().into(), format!("-o{HTML}").into());
            world.instances.insert(id.clone(), instance.clone());
            Ok(json!({"instances": [instance], "complete": true}))
        });
    };
    name_next(HTML.into());
    pair.host.run("machine add -e acme --wait");
    assert_eq!(pair.host.machine("0")["instance_id"], HTML);
    assert_eq!(pair.host.run("machine dns-name 0"), "192.0.2.1\n");

    pair.cloud.on("start", |_, _| refuse("invalid", "no\x1b[2J\u{9b}2J\u{202e}\nforged line"));
    assert_has(
        pair.host.fails("machine add -e acme --wait"),
        r"no\u{1b}[2J\u{9b}2J\u{202e} forged",
    );
    name_next("i-\x1b]0;title\x07".into());
    pair.host.run("machine add -e acme");
    pair.host.until_message("2", "not plain text");
    pair.calm_goes_on();

    let readers =
        ["status", "status --json", "machine list", "machine show 1", "events", "inventory"];
    let printed = readers.map(|line| pair.host.run(line)).concat() + &pair.host.log();
    assert!(
        !printed.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']) && !printed.contains("\nforged")
    );
    let (url, token) = pair.host.client();
    let bearer = [("authorization", &*format!("Bearer {token}"))];
    let answer = request("GET", &format!("{url}/v1/machines/0"), &bearer, "");
    assert_has(answer.body(), HTML);
    assert_eq!(answer.headers()["content-type"], "application/json");
}

#[test]
fn there_are_no_files_or_variables() {
    let pair = Pair::new("");
    let pry = json!({"mischief": "pry", "target": pair.host.path("")});
    assert_eq!(pair.provoke(pry), "0 of 6 worked: []");
    assert!(!pair.host.path("planted").exists());
}

#[test]
fn there_are_no_sockets() {
    let (pair, (tcp, _)) = (Pair::new(""), bystander());
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    for target in [tcp.url.replace("http://", ""), udp.local_addr().unwrap().to_string()] {
        assert_eq!(
            pair.provoke(json!({"mischief": "dial", "target": target})),
            "0 of 4 worked: []"
        );
    }
    udp.set_nonblocking(true).unwrap();
    assert!(udp.recv(&mut [0]).is_err());
}

#[test]
fn other_local_ports_are_refused_and_a_redirect_is_not_followed() {
    let (pair, (other, visits)) = (Pair::new(""), bystander());
    let as_user = format!("{}@{}/v1", pair.url(""), other.url.replace("http://", ""));
    let of_calm = format!("{}/v1/sink", pair.calm.server.url);
    for target in [format!("{}/v1", other.url), as_user, of_calm, pair.host.client().0] {
        assert_has(pair.fetch(target, json!({})), "outside the environment's `endpoints`");
    }
    assert_has(
        pair.fetch(pair.url(&format!("/v1/redirect?{}", other.url)), json!({})),
        "fetched 307",
    );
    assert_eq!((visits.load(Ordering::Relaxed), pair.calm.calls("sink")), (0, 0));
}

#[test]
fn a_path_cannot_climb_out_of_its_endpoint() {
    let pair = Pair::new("");
    for climb in [
        "/../",
        "/%2e%2e/",
        "/.%2E/",
        "/..%2f",
        "/%252e%252e/",
        "/..%5c",
        "/..;/",
        "/a/../../",
        "-",
    ] {
        let refusal = pair.fetch(pair.url(&format!("/v1{climb}admin")), json!({}));
        assert_has(refusal, "outside the environment's `endpoints`");
    }
    assert!(pair.cloud.world().calls.iter().all(|(name, _)| !name.contains("admin")));
    assert_has(pair.fetch(pair.url("/v1/a/../admin"), json!({})), "fetched 200");
    assert_eq!(pair.cloud.calls("admin"), 1);
}

#[test]
fn its_own_host_and_authorization_headers_never_arrive_and_an_echo_is_masked() {
    let pair = Pair::new("");
    let echo = |headers| pair.fetch(pair.url("/v1/echo-all"), headers);
    assert_has(echo(json!({"Host": "its-own.example"})), "Forbidden");
    let arrived =
        echo(json!({"Authorization": "Bearer its-own", "Cookie": "its-own", "x-fine": "1"}));
    assert!(!arrived.contains("its-own"), "{arrived}");
    assert_has(&arrived, r#""x-fine": "1""#);
    assert_has(&arrived, r#""authorization": "Bearer *******************""#);
    assert_has(&arrived, &format!(r#""host": "{}""#, pair.url("").replace("http://", "")));
}

#[test]
fn another_environments_state_is_out_of_reach() {
    let pair = Pair::new("");
    let order = |what: &str, key: &str| json!({"mischief": what, "target": key});
    let in_calm = |what| pair.calm.provoke_in(&pair.host, "calm", order(what, "key"));
    in_calm("stash");
    let kept = in_calm("snoop");
    assert_has(&kept, "1 keys; \"");
    pair.calm.behave("image");
    for key in ["key", "../calm/key", "calm/key", "' OR ''='"] {
        assert_eq!(pair.provoke(order("snoop", key)), "0 keys; null");
    }
    assert_eq!(pair.provoke(order("stash", "key")), "stashed");
    assert_eq!(in_calm("snoop"), kept);
}
