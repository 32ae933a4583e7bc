//! One machine, one instance.

use serde_json::json;

use crate::support::{Cloud, eventually, refuse};

#[test]
fn killed_five_times_between_the_clouds_accept_and_the_write() {
    let cloud = Cloud::new();
    let mut host = cloud.host("");
    host.settle();
    cloud.hold("start");
    cloud.hold("list");
    host.run("machine add");
    eventually("the cloud accepted", || cloud.launched() == 1);
    for _ in 0..5 {
        host.kill();
        let lists = cloud.calls("list");
        host.start();
        eventually("the host looked", || cloud.calls("list") > lists);
    }
    host.kill();
    cloud.behave("list");
    host.start();
    host.until_status("0", "running");
    assert_eq!((cloud.launched(), host.instance_ids()), (1, cloud.live()));
}

#[test]
fn a_lost_write_and_lists_that_hide_the_instance_make_no_second_one() {
    let cloud = Cloud::new();
    let mut host = cloud.host("");
    cloud.world().hide_new = true;
    cloud.hold("start");
    host.run("machine add");
    eventually("the cloud accepted", || cloud.launched() == 1);
    host.crash_and_restart();
    host.until_message("0", "may have started");
    cloud.await_calls("list", 15);
    cloud.world().hidden.clear();
    host.until_status("0", "running");
    assert_eq!(cloud.launched(), 1);
}

#[test]
fn a_launch_that_started_nothing_is_made_again_after_the_settling_time() {
    let cloud = Cloud::new();
    let host = cloud.host("missing-after = '1s'");
    cloud.on("start", |world, launch| {
        match world.calls.iter().filter(|(name, _)| name == "start").count() {
            1 => refuse("uncertain", "internal error"),
            _ => world.start(launch),
        }
    });
    host.run("machine add --wait");
    let searches = cloud
        .world()
        .calls
        .iter()
        .filter(|(_, call)| call.get("nonce").is_some() && call.get("count").is_none())
        .count();
    assert!(searches >= 3, "only {searches} look-ups by nonce");
    assert_eq!(cloud.launched(), 1);
}

#[test]
fn a_late_twin_is_stopped_once_seen() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    host.run("machine add --wait");
    let launch = cloud.world().calls.iter().find(|(name, _)| name == "start").unwrap().1.clone();
    cloud.world().start(&launch).unwrap();
    eventually("the twin was stopped", || cloud.stopped() == ["i-001"]);
    assert_eq!(host.instance_ids(), cloud.live());
}

#[test]
fn a_failed_create_is_not_repeated_until_its_server_is_known_to_be_gone() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    cloud.world().newborn =
        json!({"state": "failed", "fault": {"kind": "not-ready", "message": "build aborted"}});
    // The provider calls this `invalid`; the SDK knows better, since the create was accepted.
    cloud.on("start", |world, launch| {
        world.start(launch).map(|_| json!({"mischief": "half-built"}))
    });
    cloud.on("stop", |_, _| refuse("not-ready", "locked"));
    host.run("machine add");
    host.until_message("0", "build aborted");
    cloud.await_calls("stop", 3);
    assert_eq!(cloud.launched(), 1);

    cloud.world().newborn = json!({"state": "running"});
    cloud.behave("start");
    cloud.behave("stop");
    host.until_status("0", "running");
    assert_eq!(Vec::from_iter(cloud.live()), ["i-001"]);
}

#[test]
fn a_reply_that_names_one_of_a_hundred_binds_them_all() {
    for complete in [false, true] {
        let cloud = Cloud::new();
        let host = cloud.host("audit-interval = '1h'");
        host.settle();
        cloud.on("start", move |world, launch| {
            Ok(json!({"instances": [world.start(launch)?["instances"][0]], "complete": complete}))
        });
        host.run("machine add -n 100 --wait");
        assert_eq!((cloud.live().len(), host.instance_ids()), (100, cloud.live()));
        assert!(cloud.stopped().is_empty());
    }
}

#[test]
fn a_new_instance_with_a_dead_ones_name_and_address_is_another_instance() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    cloud.world().newborn =
        json!({"state": "running", "name": "same.example", "private": "192.0.2.7"});
    host.run("machine add --wait");
    cloud.world().instances.get_mut("i-000").unwrap()["state"] = "terminated".into();
    host.run("machine add --wait");
    host.until_message("0", "was terminated");
    assert_eq!(host.machine("0")["instance_id"], "i-000");
    host.run("machine remove 0 --wait");
    assert_eq!(host.machine("1")["status"], "running");
    assert!(cloud.stopped().is_empty());
}
