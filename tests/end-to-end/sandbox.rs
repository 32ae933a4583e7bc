//! A faulty provider is contained.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::Response;
use serde_json::json;

use crate::support::{Cloud, Host, Server, TOKEN, assert_has, eventually, refuse};

#[test]
fn a_provider_that_traps_or_hangs_fails_its_call_alone() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    host.configure(&(cloud.environment("call-timeout = '2s'") + &Host::demo("")));
    assert_has(cloud.provoke(&host, json!({"mischief": "trap"})), "the provider crashed");
    assert_has(host.log(), "the probe was told to");
    for hang in ["spin", "sleep"] {
        assert_has(cloud.provoke(&host, json!({"mischief": hang})), "no answer within 2s");
    }

    cloud.on("image", |_, _| Ok(json!({"mischief": "spin"})));
    host.run("machine add -e acme");
    host.run("machine add -e demo -n 3 --wait");
    cloud.behave("image");
    host.until_status("0", "running");
}

#[test]
fn memory_handles_state_log_and_replies_are_limited() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    let huge = format!("{}/v1/huge", cloud.server.url);
    for (order, limit) in [
        (json!({"mischief": "hoard-memory"}), "over 128 MiB"),
        (json!({"mischief": "hoard-handles"}), "the provider crashed"),
        (json!({"mischief": "hoard-state"}), "state is full"),
        (json!({"mischief": "fetch", "target": huge}), "length limit exceeded"),
    ] {
        assert_has(cloud.provoke(&host, order), limit);
    }
    cloud.provoke(&host, json!({"mischief": "flood-log"}));
    assert!(host.log().len() < 1 << 20 && !host.log().contains('\x1b'));
    cloud.behave("image");
    host.run("machine add --wait");
}

#[test]
fn a_provider_reaches_nothing_but_its_endpoint() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    let visits = Arc::new(AtomicUsize::new(0));
    let counted = visits.clone();
    let other = Server::start(move |_, _| {
        Response::new(counted.fetch_add(1, Ordering::Relaxed).to_string())
    });

    let pry = json!({"mischief": "pry", "target": host.path("token"), "socket": other.url.strip_prefix("http://")});
    assert_eq!(cloud.provoke(&host, pry), "file false, socket false, variables 0");
    let fetch =
        |target: String| cloud.provoke(&host, json!({"mischief": "fetch", "target": target}));
    for target in [other.url.clone(), format!("{}/v1/../admin", cloud.server.url)] {
        assert_has(fetch(target), "outside the environment's `endpoints`");
    }
    assert_has(fetch(format!("{}/v1/redirect?{}", cloud.server.url, other.url)), "fetched 307");
    assert_eq!(visits.load(Ordering::Relaxed), 0);
}

#[test]
fn the_credential_replaces_the_providers_own_and_never_comes_back() {
    let cloud = Cloud::new();
    let mut host = cloud.host("");
    let echo = json!({"mischief": "fetch", "target": format!("{}/v1/echo", cloud.server.url)});
    assert_eq!(
        cloud.provoke(&host, echo),
        format!(r#"fetched 200 ["Bearer {}"]"#, "*".repeat(TOKEN.len()))
    );
    host.terminate();
    for file in ["log", "hostler.db"] {
        assert!(!String::from_utf8_lossy(&std::fs::read(host.path(file)).unwrap()).contains(TOKEN));
    }
}

#[test]
fn replies_that_break_the_contract_are_not_believed() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    host.settle();
    cloud.on("list", |_, _| Ok(json!({"instances": [], "next": "again"})));
    eventually("the paging was cut off", || host.run("status").contains("pages do not end"));
    cloud.behave("list");
    cloud.on("start", |_, _| {
        Ok(json!({"instances": [{"id": "theirs", "nonce": "another"}], "complete": true}))
    });
    host.run("machine add");
    host.until_message("0", "an instance of another launch");
    assert!(host.instance_ids().is_empty());
}

#[test]
fn a_clouds_text_stays_text() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    cloud.world().newborn =
        json!({"state": "running", "name": "-oProxyCommand=x", "private": "192.0.2.1"});
    host.run("machine add --wait");
    assert_eq!(host.run("machine dns-name 0"), "192.0.2.1\n");
    cloud.on("start", |_, _| refuse("invalid", "no\x1b[2J\nforged line"));
    assert_has(host.fails("machine add --wait"), r"no\u{1b}[2J forged line");
}
