//! Nothing is left behind.

use serde_json::{Value, json};

use crate::support::{Cloud, Host, assert_has, eventually, refuse};

#[test]
fn with_room_for_ten_of_eleven_ten_run_and_failed_servers_do_not_pile_up() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    // As Nova does: a batch that does not fit is accepted, and then fails whole.
    cloud.on("start", |world, launch| {
        let running = world.instances.values().filter(|one| one["state"] == "running").count() as u64;
        world.newborn = match running + launch["count"].as_u64().unwrap() {
            ..=10 => json!({"state": "running"}),
            _ => json!({"state": "failed", "fault": {"kind": "no-capacity", "message": "No valid host"}}),
        };
        assert!(world.instances.len() <= 11, "failed servers pile up");
        world.start(launch)
    });
    host.run("machine add -n 11");
    eventually("the last one gave up for now", || {
        host.run("status").contains("no allowed zone has capacity")
    });
    assert_has(host.fails("wait --timeout 0s"), "No valid host");
    assert_eq!((host.count("running"), host.instance_ids()), (10, cloud.live()));
}

#[test]
fn those_beyond_the_quota_wait_with_its_words_and_start_when_it_is_raised() {
    let host = Host::dummy("settings = { quota = 10 }");
    host.run("machine add -n 11");
    eventually("ten ran and one was told why", || {
        host.count("running") == 10
            && host.run("status").contains("1 machine: the quota of 10 instances is used up")
    });
    host.configure(&Host::demo("settings = { quota = 11 }"));
    host.settle();
    assert_eq!(host.count("running"), 11);
}

#[test]
fn a_batch_that_a_quota_refuses_whole_is_tried_smaller() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    cloud.on("start", |world, launch| {
        match world.instances.len() as u64 + launch["count"].as_u64().unwrap() {
            ..=10 => world.start(launch),
            _ => refuse("quota", "over quota"),
        }
    });
    host.run("machine add -n 11");
    eventually("ten ran", || host.count("running") == 10);
    host.until_message("10", "over quota");
    host.run("machine remove 0");
    host.until_status("10", "running");
}

#[test]
fn a_destroy_waits_for_an_uncertain_launch_and_stops_its_late_instance() {
    let cloud = Cloud::new();
    let host = cloud.host("audit-interval = '1h'");
    cloud.world().hide_new = true;
    cloud.on("start", |world, launch| world.start(launch).and(refuse("uncertain", "timed out")));
    host.run("machine add");
    host.until_message("0", "may have started");
    assert_has(host.fails("env destroy acme --yes --timeout 1s"), "may have started");
    assert_has(host.fails("machine add"), "being destroyed");
    cloud.world().hidden.clear();
    host.run("env destroy acme --yes");
    assert_eq!((cloud.launched(), cloud.live().len()), (1, 0));
    assert_eq!(host.environment()["state"], "ready");
}

#[test]
fn a_destroy_ends_with_a_look_for_twins() {
    let cloud = Cloud::new();
    let host = cloud.host("audit-interval = '1h'");
    host.run("machine add --wait");
    let launch = cloud.world().calls.iter().find(|(name, _)| name == "start").unwrap().1.clone();
    cloud.world().start(&launch).unwrap();
    host.run("env destroy acme --yes");
    assert!(cloud.live().is_empty());
}

#[test]
fn a_forgotten_machines_instance_is_still_stopped() {
    let cloud = Cloud::new();
    let mut host = cloud.host("");
    host.run("machine add --wait");
    cloud.on("stop", |_, _| refuse("not-ready", "locked"));
    host.run("machine remove 0 --force");
    assert_eq!(host.machines(), Vec::<Value>::new());
    eventually("status said why", || {
        host.run("status").contains("i-000: cannot stop the instance: locked")
    });
    host.crash_and_restart();
    cloud.behave("stop");
    host.settle();
    assert!(cloud.live().is_empty());
}
