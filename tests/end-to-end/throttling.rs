//! Throttling and capacity.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::{Cloud, Host, assert_has, eventually, refuse};

#[test]
fn two_hundred_start_through_a_rate_limit_with_few_calls() {
    let cloud = Cloud::new();
    cloud.world().zones = vec!["a", "b", "c", "d", "e", "f"];
    let host = cloud.host("");
    let mut last: Option<Instant> = None;
    cloud.on("start", move |world, launch| {
        if last.is_some_and(|last| last.elapsed() < Duration::from_millis(200)) {
            return refuse("throttled", "5 a second");
        }
        last = Some(Instant::now());
        world.start(launch)
    });
    host.run("machine add -n 200 --wait");
    assert_eq!(cloud.launched(), 200);
    assert!(cloud.calls("start") <= 20, "{} start calls", cloud.calls("start"));
}

#[test]
fn a_batch_that_stays_throttled_shrinks_and_no_machine_goes_to_error() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    cloud.on("start", |world, launch| match launch["count"].as_u64().unwrap() {
        ..=10 => world.start(launch),
        _ => refuse("throttled", "too many instances at once"),
    });
    host.run("machine add -n 20 --wait");
    let world = cloud.world();
    let sizes: Vec<_> = world.calls.iter().filter_map(|(_, call)| call["count"].as_u64()).collect();
    assert_eq!(sizes, [20, 20, 20, 10, 10]);
}

#[test]
fn machines_avoid_a_dry_zone_and_those_pinned_to_it_say_why_they_wait() {
    let host = Host::dummy("settings = { dry-zones = ['zone-a'] }");
    host.run("machine add -n 10 --wait");
    assert_eq!(json!(host.zones()), json!({"zone-b": 5, "zone-c": 5}));
    host.run("machine add --zone zone-a");
    host.until_message("10", "no capacity in zone-a");
    let waiting = host.machine("10");
    assert!(waiting["status"] == "pending" && waiting["until"].is_string(), "{waiting}");
    assert_has(host.fails("wait --timeout 0s"), "no capacity in zone-a");
}

#[test]
fn where_no_instance_ever_runs_the_count_stays_capped_and_the_machine_ends_in_error() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    cloud.world().newborn =
        json!({"state": "failed", "fault": {"kind": "uncertain", "message": "bad kernel"}});
    assert_has(host.fails("machine add -n 2 --wait"), "died before it ran: bad kernel");
    assert_eq!((cloud.launched(), cloud.live().len()), (6, 0));
    cloud.world().newborn = json!({"state": "running"});
    host.run("machine retry --wait");
}

#[test]
fn max_machines_counts_open_launches_too() {
    let cloud = Cloud::new();
    let host = cloud.host("max-machines = 3\naudit-interval = '1h'");
    host.settle();
    cloud.hold("start");
    host.run("machine add -n 2");
    host.run("machine add -n 3");
    host.until_message("4", "max-machines = 3");
    cloud.behave("start");
    eventually("three ran", || host.count("running") == 3);
    assert_eq!(cloud.launched(), 3);
    host.run("machine remove 0 1");
    host.settle();
    assert_eq!((host.count("running"), cloud.live().len()), (3, 3));
}

#[test]
fn launches_that_die_of_a_quota_after_they_are_accepted_back_off_ever_longer() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    cloud.world().newborn =
        json!({"state": "terminated", "fault": {"kind": "quota", "message": "volume limit"}});
    host.run("machine add");
    eventually("the pause had grown", || {
        let until = host.machine("0")["until"]
            .as_str()
            .map(|until| until.parse::<jiff::Timestamp>().unwrap());
        until.is_some_and(|until| until.as_second() > jiff::Timestamp::now().as_second() + 2)
    });
    assert!(cloud.launched() <= 6, "{} instances were launched", cloud.launched());
    cloud.world().newborn = json!({"state": "running"});
    host.settle();
}
