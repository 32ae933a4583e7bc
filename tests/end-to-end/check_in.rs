//! Machines check in, and can then do a few things to themselves.

use std::process::{Command, Output};

use serde_json::{Value, json};

use crate::support::{Cloud, Host, assert_has, eventually, request, text};

const HOST_KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5";

pub fn published(cloud: &Cloud) -> Host {
    let host = cloud.host("");
    host.publish(&cloud.environment(""));
    host
}

pub fn user_data(cloud: &Cloud, instance: &str) -> String {
    text(&cloud.world().instances[instance]["user_data"])
}

pub fn secret(cloud: &Cloud, instance: &str) -> String {
    let data = user_data(cloud, instance);
    data.lines()
        .find(|line| line.starts_with("URL, SECRET"))
        .unwrap()
        .split('"')
        .nth(3)
        .unwrap()
        .into()
}

pub fn post(host: &Host, route: &str, token: &str, body: &Value) -> (u16, Value) {
    let reply = request(
        "POST",
        &format!("{}/v1/{route}", host.client().0),
        &[("authorization", &format!("Bearer {token}"))],
        body,
    );
    (reply.status().as_u16(), serde_json::from_str(reply.body()).unwrap())
}

pub fn check_in(cloud: &Cloud, host: &Host, instance: &str) -> String {
    text(
        &post(host, "agent/check-in", &secret(cloud, instance), &json!({"instance_id": instance}))
            .1["token"],
    )
}

#[test]
fn the_script_checks_in_and_becomes_the_machines_agent() {
    let cloud = Cloud::new();
    let host = published(&cloud);
    host.apply("[pools.ci]\ncount = 1");
    host.settle();
    assert_eq!(host.machine("0")["agent"]["state"], "pending");
    assert_has(host.fails("wait --ready --timeout 0s"), "waiting for the check-in");

    for folder in ["var/lib/cloud/data", "etc/ssh", "usr/local/bin"] {
        std::fs::create_dir_all(host.path(folder)).unwrap();
    }
    host.write("var/lib/cloud/data/instance-id", "i-000\n");
    host.write("etc/ssh/ssh_host_ed25519_key.pub", format!("{HOST_KEY} root@host\n"));
    let data = user_data(&cloud, "i-000");
    let script = host.write("script", &data[data.find("#!").unwrap()..data.rfind("\n--").unwrap()]);
    let run = |program: &str, words: &str| {
        let mut python = Command::new("python3");
        python.env("HOSTLER_AGENT_ROOT", host.path("")).env("no_proxy", "127.0.0.1");
        let Output { status, stderr, .. } =
            python.arg(program).args(words.split_whitespace()).output().unwrap();
        assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    };
    run(&script, "");
    host.run("wait --ready");

    let agent = host.path("usr/local/bin/hostler-agent").display().to_string();
    for words in ["status building main", "heartbeat", "hold 2h"] {
        run(&agent, words);
    }
    let machine = host.machine("0");
    assert_eq!(
        (&machine["agent"]["status"], &machine["ssh_host_keys"]),
        (&json!("building main"), &json!([HOST_KEY]))
    );
    assert!(machine["agent"]["heartbeat"].is_string() && machine["held_until"].is_string());
    run(&agent, "remove");
    host.settle();
    assert_eq!((host.machine_ids(), cloud.stopped()), (vec!["1".into()], vec!["i-000".into()]));
}

#[test]
fn a_secret_works_once_for_its_own_launch_and_a_token_for_nothing_else() {
    let cloud = Cloud::new();
    let mut host = published(&cloud);
    host.run("machine add --wait");
    host.run("machine add --wait");
    let first = secret(&cloud, "i-000");
    let attempt = |secret: &str, instance| {
        post(&host, "agent/check-in", secret, &json!({"instance_id": instance})).0
    };
    assert_eq!((attempt(&first, "i-001"), attempt(&format!("{first}0"), "i-000")), (401, 401));
    let token = check_in(&cloud, &host, "i-000");
    assert_eq!(attempt(&first, "i-000"), 409);

    for (route, token) in [
        ("machines", &token),
        ("agent/remove", &token.replacen('0', "1", 1)),
        ("agent/remove", &first),
        ("agent/remove", &host.client().1),
    ] {
        assert_eq!(post(&host, route, token, &json!({})).0, 401, "{route}");
    }
    assert_eq!(post(&host, "agent/report", &token, &json!({"status": "a\u{1b}[2J"})).0, 200);
    assert_eq!(host.machine("0")["agent"]["status"], r"a\u{1b}[2J");
    host.run("machine hold 0");
    assert_eq!(post(&host, "agent/hold", &token, &json!({"release": true})).0, 200);
    assert_eq!(post(&host, "agent/remove", &token, &json!({})).0, 409);
    assert!(host.machine("0")["held_until"].is_string());
    host.terminate();
    assert!(
        !String::from_utf8_lossy(&std::fs::read(host.path("hostler.db")).unwrap()).contains(&token)
    );
}

#[test]
fn a_roll_waits_for_the_check_in() {
    let cloud = Cloud::new();
    let host = published(&cloud);
    host.apply("[pools.ci]\ncount = 1");
    host.settle();
    check_in(&cloud, &host, "i-000");
    host.run("pool roll ci");
    eventually("the new one ran", || host.count("running") == 2);
    cloud.await_calls("list", 3);
    assert!(cloud.stopped().is_empty());
    check_in(&cloud, &host, "i-001");
    host.run("wait --ready");
    assert_eq!(cloud.stopped(), ["i-000"]);
}

#[test]
fn where_no_member_ever_checks_in_the_count_stays_capped_and_the_pool_backs_off() {
    let cloud = Cloud::new();
    let host = published(&cloud);
    host.apply("[pools.ci]\ncount = 3\nboot-timeout = '1s'");
    eventually("it backed off after a second round", || {
        assert!(host.machines().iter().filter(|one| one["life"] == "alive").count() <= 3);
        cloud.launched() >= 6
            && host
                .run("pool list")
                .contains("backing off, since a new machine died young: it was not ready")
    });
}

#[test]
fn user_data_that_the_check_in_makes_too_large_is_refused_at_once() {
    let cloud = Cloud::new();
    let host = published(&cloud);
    let data = host.write("data", format!("#!/bin/sh\n{}", "#".repeat(16_000)));
    assert_has(host.fails(&format!("machine add --user-data-file {data}")), "shorten or gzip it");
    host.publish(&cloud.environment("check-in = false"));
    host.run(&format!("machine add --user-data-file {data}"));
    host.run("wait --ready");
}
