//! Every state resumes, and can be left.

use hostler_model::ids::MachineId;
use hostler_model::ledger::Removal;
use hostler_store::Store;
use serde_json::json;

use crate::support::{Cloud, Host, assert_has, eventually, items, refuse, text};

/// Leaves machine 0 in a state between two settled ones.
fn strand(cloud: &Cloud, host: &Host, state: &str) {
    let call = match state {
        "pending" => "image",
        "launching" | "dying" => "start",
        "starting" => "list",
        "discarding" | "dead" => "stop",
        _ => "release",
    };
    host.settle();
    if state == "discarding" {
        cloud.world().newborn = json!({"state": "failed"});
    }
    cloud.hold(call);
    let before = cloud.calls(call);
    host.run("machine add");
    if matches!(state, "dead" | "releasing") {
        host.until_status("0", "running");
        host.run(if state == "dead" {
            "machine remove 0"
        } else {
            "machine remove 0 --keep-instance"
        });
    }
    eventually("the call came", || cloud.calls(call) > before);
    if state == "dying" {
        host.run("machine remove 0");
    }
    cloud.world().newborn = json!({"state": "running"});
}

#[test]
fn a_host_killed_in_any_unsettled_state_resumes_and_the_machine_can_be_removed() {
    for state in ["pending", "launching", "starting", "discarding", "dying", "dead", "releasing"] {
        let wanted = !matches!(state, "dying" | "dead" | "releasing");
        for remove in [false, true].into_iter().filter(|remove| wanted || !remove) {
            let cloud = Cloud::new();
            let mut host = cloud.host("audit-interval = '1h'\nmissing-after = '500ms'");
            strand(&cloud, &host, state);
            if remove {
                host.run("machine remove 0");
            }
            host.kill();
            ["image", "start", "list", "stop", "release"]
                .iter()
                .for_each(|call| cloud.behave(call));
            host.start();
            host.settle();
            let running = usize::from(wanted && !remove);
            assert_eq!(
                (host.machines().len(), host.count("running")),
                (running, running),
                "{state} {remove}"
            );
            assert_eq!(
                cloud.live().len(),
                running + usize::from(state == "releasing"),
                "{state} {remove}"
            );
        }
    }
}

#[test]
fn removals_whose_wake_ups_are_lost_are_cleared_by_the_periodic_pass() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    host.run("machine add -n 200 --wait");
    // An order from another process reaches the database, and wakes no one.
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = Store::open(&host.path("hostler.db")).await.unwrap();
        let selection = [("acme".into(), (0..200).map(MachineId).collect())].into();
        let order = store
            .change_machines(&selection, false, |ledger, id| ledger.remove(id, Removal::default()));
        order.await.unwrap().unwrap().commit().await.unwrap();
    });
    eventually("the instances were stopped", || cloud.live().is_empty());
    host.settle();
    assert!(host.machines().is_empty());
}

#[test]
fn an_unauthorized_terminate_of_an_instance_that_is_gone_ends_with_a_look_up() {
    let cloud = Cloud::new();
    let host = cloud.host("audit-interval = '1h'");
    host.run("machine add --wait");
    cloud.world().instances.get_mut("i-000").unwrap()["state"] = "terminated".into();
    cloud.on("stop", |_, _| refuse("unauthorized", "the tag condition does not match"));
    host.run("machine remove 0 --wait");
    assert_eq!((cloud.calls("stop"), text(&host.environment()["state"])), (1, "ready".into()));
}

#[test]
fn one_bad_id_does_not_hold_up_its_batch() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    host.run("machine add -n 8 --wait");
    cloud.on("stop", |world, call| match items(&call["ids"]).contains(&json!("i-005")) {
        true => refuse("invalid", "one of these is protected"),
        false => world.stop(call),
    });
    host.run("machine remove 0-7 --yes");
    eventually("the others went", || host.machines().len() == 1);
    assert_has(&host.machine("5")["message"], "protected");
}

#[test]
fn an_address_that_policy_forbids_deleting_is_named_and_the_instance_goes() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    host.run("machine add --wait");
    cloud.on("sweep", |_, _| {
        Ok(json!([{"id": "address 192.0.2.9", "kind": "unauthorized", "message": "policy"}]))
    });
    assert_has(host.run("env destroy acme --yes"), "cannot delete address 192.0.2.9: policy");
    assert!(cloud.live().is_empty());
}

#[test]
fn while_one_start_hangs_other_machines_come_and_go() {
    let cloud = Cloud::new();
    let host = cloud.host("audit-interval = '1h'");
    host.run("machine add --wait");
    cloud.on("start", |world, launch| match launch["name"] == "slow" {
        true => Ok(json!({"mischief": "sleep"})),
        false => world.start(launch),
    });
    host.run("machine add --name slow");
    eventually("the slow start began", || cloud.calls("start") == 2);
    host.run("machine add -n 3 --wait");
    host.run("machine remove 0 --wait");
    assert_eq!(
        (host.machine("slow")["status"].as_str(), host.count("running")),
        (Some("starting"), 3)
    );
}

#[test]
fn an_environment_whose_cloud_is_gone_for_good_can_be_forced_out() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    host.run("machine add --wait");
    cloud.on("start", |_, _| refuse("uncertain", "gateway time-out"));
    host.run("machine add");
    host.until_message("1", "may have started");
    cloud.world().accounts.clear();
    host.until_state("suspended");
    host.run("env destroy acme --yes --force");
    host.configure("");
    assert!(host.json("status")["config_error"].is_null());
}

#[test]
fn an_id_that_cannot_be_looked_up_does_not_hold_up_the_removal_of_others() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    host.run("machine add -n 4 --wait");
    cloud.on("list", |world, call| match call["ids"].to_string().contains("i-001") {
        true => refuse("uncertain", "its cell is down"),
        false => world.list(call),
    });
    host.run("machine remove 0-3");
    eventually("the others went", || host.machines().len() == 1);
    eventually("status said why", || host.run("status").contains("its cell is down"));
}
