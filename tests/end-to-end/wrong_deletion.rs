//! Nothing is deleted, or given up for lost, on a guess.

use std::fs;

use serde_json::json;

use crate::support::{Cloud, Host, TOKEN, assert_has, eventually, items, refuse};

fn back_up(host: &mut Host) {
    host.terminate();
    fs::copy(host.path("hostler.db"), host.path("backup")).unwrap();
    host.start();
}

fn restore(host: &mut Host) {
    host.terminate();
    fs::copy(host.path("backup"), host.path("hostler.db")).unwrap();
    host.start();
}

#[test]
fn instances_newer_than_a_restored_backup_are_orphans_until_someone_stops_them() {
    let cloud = Cloud::new();
    let mut host = cloud.host("");
    host.run("machine add --wait");
    back_up(&mut host);
    host.run("machine add -n 20 --wait");
    restore(&mut host);
    host.settle();
    assert_eq!(items(&host.json("status")["environments"][0]["orphans"]).len(), 20);
    assert_has(host.run("env destroy acme --yes"), "20 orphans");
    assert_eq!(cloud.stopped(), ["i-000"]);

    host.run("orphan stop i-001");
    host.settle();
    assert_eq!(cloud.live().len(), 19);
    assert_has(host.fails("orphan stop"), "add --yes");
    host.run("orphan stop --yes");
    host.settle();
    assert!(cloud.live().is_empty() && items(&host.json("orphan list")).is_empty());
}

#[test]
fn a_kept_instance_is_never_stopped_though_lists_still_show_it() {
    let cloud = Cloud::new();
    let mut host = cloud.host("");
    host.run("machine add --wait");
    cloud.on("release", |_, _| Ok(json!([])));
    host.run("machine remove 0 --keep-instance --wait");
    host.crash_and_restart();
    cloud.await_calls("list", 5);
    host.run("env destroy acme --yes --no-wait");
    cloud.behave("release");
    host.settle();
    assert!(cloud.stopped().is_empty() && items(&host.json("orphan list")).is_empty());
}

#[test]
fn an_instance_is_kept_even_if_its_launch_was_still_open() {
    let cloud = Cloud::new();
    let host = cloud.host("audit-interval = '1h'");
    host.settle();
    cloud.hold("start");
    host.run("machine add");
    eventually("the cloud accepted", || cloud.launched() == 1);
    host.run("machine remove 0 --keep-instance --force");
    cloud.behave("start");
    host.settle();
    assert!(cloud.stopped().is_empty() && cloud.world().instances["i-000"]["mark"].is_null());
}

#[test]
fn an_instance_that_was_kept_after_a_backup_survives_the_restored_hosts_destroy() {
    let cloud = Cloud::new();
    let mut host = cloud.host("missing-after = '1s'");
    host.run("machine add --wait");
    back_up(&mut host);
    host.run("machine remove 0 --keep-instance --wait");
    restore(&mut host);
    host.run("env destroy acme --yes");
    assert!(cloud.stopped().is_empty());
}

#[test]
fn keys_that_reach_another_account_suspend_the_environment() {
    let cloud = Cloud::new();
    let host = cloud.host("missing-after = '500ms'");
    host.run("machine add -n 3 --wait");
    let before = host.machines();
    cloud.world().accounts.insert(TOKEN.into(), "empty".into());
    host.until_state("suspended");
    assert_has(host.run("status"), "reaches account empty");
    assert_has(host.fails("env resume acme"), "while it has machines");
    cloud.await_calls("identify", 2);
    assert_eq!((host.machines(), cloud.launched()), (before, 3));
    cloud.world().accounts.insert(TOKEN.into(), "main".into());
    host.until_state("ready");
}

#[test]
fn an_absent_instance_is_missing_and_counts_as_gone_only_after_a_while() {
    let cloud = Cloud::new();
    let mut host = cloud.host("");
    host.run("machine add -n 2 --wait");
    cloud.world().hidden.insert("i-000".into());
    host.until_message("0", "does not list");
    cloud.world().hidden.clear();
    host.until_status("0", "running");

    cloud.world().hidden.insert("i-000".into());
    host.until_status("0", "missing");
    // However long the host was down, the absence starts anew: it must be seen, three times.
    host.kill();
    host.configure(&cloud.environment("missing-after = '100ms'"));
    cloud.world().calls.clear();
    host.start();
    host.until_message("0", "has vanished");
    assert!(
        cloud.world().calls.iter().filter(|(_, call)| call["ids"] == json!(["i-000"])).count() >= 3
    );
    assert_eq!((cloud.launched(), host.count("running")), (2, 1));
}

#[test]
fn a_list_that_fails_part_way_means_unknown() {
    let cloud = Cloud::new();
    let host = cloud.host("missing-after = '100ms'");
    host.run("machine add -n 2 --wait");
    cloud.on("list", |_, call| match call["page"].as_str() {
        None => Ok(json!({"instances": [], "next": "2"})),
        Some(_) => refuse("uncertain", "a cell is down"),
    });
    eventually("status said why", || {
        host.run("status").contains("cannot list the instances: a cell is down")
    });
    cloud.await_calls("list", 10);
    assert_eq!(host.count("running"), 2);
}

#[test]
fn when_most_instances_vanish_at_once_none_counts_as_gone_until_resume() {
    let cloud = Cloud::new();
    let host = cloud.host("missing-after = '200ms'");
    host.run("machine add -n 10 --wait");
    cloud.world().instances.retain(|id, _| id.as_str() > "i-006");
    host.until_state("braked");
    cloud.await_calls("identify", 4);
    assert_has(host.run("status"), "7 machines: the cloud does not list its instance");
    host.run("env resume acme");
    eventually("they counted as gone", || {
        host.run("status").contains("7 machines: its instance has vanished")
    });
    assert_eq!(host.environment()["state"], "ready");
}

#[test]
fn a_stopped_instance_is_reported_and_left_alone() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    host.run("machine add --wait");
    cloud.world().instances.get_mut("i-000").unwrap()["state"] = "stopped".into();
    host.until_status("0", "stopped");
    host.settle();
    assert_eq!((cloud.calls("start"), cloud.calls("stop")), (1, 0));
}
