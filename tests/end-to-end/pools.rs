//! Pools are declared in a file, and kept true.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::{Cloud, Ec2Lab, Host, assert_has, eventually, items, refuse};

fn web(lines: &str) -> String {
    format!("[pools.web]\n{lines}\n")
}

/// The fewest running instances, and the most of any kind, that the cloud has had since.
fn watch_extremes(cloud: &Cloud) -> Arc<Mutex<(usize, usize)>> {
    let extremes = Arc::new(Mutex::new((usize::MAX, 0)));
    for call in ["start", "stop"] {
        let extremes = extremes.clone();
        cloud.on(call, move |world, arguments| {
            let answer =
                if call == "start" { world.start(arguments) } else { world.stop(arguments) };
            let running = world.instances.values().filter(|one| one["state"] == "running").count();
            let mut extremes = extremes.lock().unwrap();
            *extremes = (extremes.0.min(running), extremes.1.max(world.instances.len()));
            answer
        });
    }
    extremes
}

#[test]
fn two_hundred_on_ec2_come_up_in_few_calls_heal_and_roll_within_the_budget() {
    let lab = Ec2Lab::up();
    let host = lab.host("audit-interval = '1h'");
    lab.reset_stats();
    let fleet = host.write(
        "fleet.toml",
        web("count = 200\nports = [443]\nmax-surge = 50\nmax-unavailable = 20"),
    );
    assert_has(host.run(&format!("apply {fleet} --wait")), &host.variables["LAB_AMI"]);
    host.settle();
    assert!(lab.stats()["total_calls"].as_u64() <= Some(24), "{}", lab.stats()["calls"]);
    assert_eq!((host.count("running"), host.instance_ids()), (200, lab.live()));

    let victims: Vec<_> = lab.live().into_iter().take(20).collect();
    lab.call("terminate_instances", &json!({"InstanceIds": victims}));
    host.run("env resume aws");
    host.settle();
    assert_eq!((host.count("running"), &lab.stats()["launched"]), (200, &json!(220)));

    let old = lab.live();
    host.run("pool roll web");
    eventually("all were replaced", || {
        let live = lab.live();
        assert!((180..=250).contains(&live.len()), "{} instances", live.len());
        live.is_disjoint(&old)
    });
    host.settle();
    assert_eq!((lab.live().len(), &lab.stats()["launched"]), (200, &json!(420)));
    assert!(host.zones().values().all(|machines| *machines == 40), "{:?}", host.zones());
    host.run("pool remove web --yes");
    host.settle();
    assert!(lab.live().is_empty() && lab.groups().is_empty());
}

#[test]
fn apply_shows_its_plan_asks_before_it_destroys_and_then_changes_nothing() {
    let cloud = Cloud::new();
    let host = cloud.host("audit-interval = '1h'");
    host.settle();
    host.write("fleet.toml", web("count = 3") + "[pools.db]\ncount = 1");
    let plan = host.json("apply fleet.toml --dry-run");
    let planned =
        ["action", "start", "instance_type", "zones", "image_id"].map(|key| &plan["pools"][1][key]);
    assert_eq!(json!(planned), json!(["create", 3, "small", ["a"], "image-1"]));
    assert!(items(&host.json("pool list")).is_empty());
    host.run("apply fleet.toml --wait");
    host.settle();

    // A newer build behind the same name is no change.
    cloud.on("image", |_, _| Ok("image-2".into()));
    let (calls, events) = (cloud.world().calls.len(), host.json("events"));
    assert_has(host.run("apply fleet.toml"), "Nothing to change");
    host.settle();
    assert_eq!((cloud.world().calls.len(), host.json("events")), (calls, events));

    host.write("fleet.toml", web(""));
    assert_has(host.run("apply fleet.toml"), "left alone without --prune: db");
    assert_has(host.fails("apply fleet.toml --prune"), "stop or replace 1 machine; add --yes");
    host.run("apply fleet.toml --prune --yes --wait");
    assert_eq!((items(&host.json("pool list")).len(), cloud.live().len()), (1, 3));
}

#[test]
fn a_mistake_is_shown_at_its_line_and_no_pool_is_applied() {
    let host = Host::serving(&(Host::demo("") + "[environments.other]\nprovider = 'dummy'"));
    host.settle();
    for (line, cause) in [
        ("cuont = 2", "line 6: unknown key `cuont`; did you mean `count`?"),
        ("constraints = 'cores=999'", "line 6: pools.web.constraints: no instance type"),
        ("image = 'ubuntu@9'", "line 6: pools.web.image: no image"),
        ("ports = ['80', 'ssh']", "line 6: `ssh` is not a port"),
        ("user-data-file = 'nowhere'", "line 6: pools.web.user-data-file: cannot read"),
        ("on-stop = 'replaec'", "did you mean `replace`?"),
        (
            "max-surge = 0",
            "line 6: pools.web.max-surge: with `max-surge` and `max-unavailable` both 0",
        ),
        ("max-age = 7", "line 6: `7` is not a duration"),
        (
            "[pools.db]\nenvironment = 'dmeo'",
            "line 7: pools.db.environment: no environment `dmeo`; did you mean `demo`?",
        ),
    ] {
        host.write("fleet.toml", format!("[pools.good]\nenvironment = 'other'\ncount = 1\n[pools.web]\nenvironment = 'demo'\n{line}"));
        assert_has(host.fails("apply fleet.toml"), cause);
    }
    assert!(items(&host.json("pool list")).is_empty());

    let clean = "[pools.a]\nenvironment = 'other'\ncount = 1\nports = ['80']\n[pools.b]\nenvironment = 'demo'\ncount = 2\n";
    host.apply(&format!("\u{feff}{}", clean.replace('\n', " \r\n").replace("'80'", "80")));
    host.settle();
    assert_has(host.apply(clean), "Nothing to change");
    assert_eq!(host.count("running"), 3);
}

#[test]
fn lost_members_are_replaced_and_one_that_returns_is_an_orphan_that_holds_up_rolls() {
    let cloud = Cloud::new();
    let host = cloud.host("missing-after = '300ms'");
    host.apply(&(web("count = 2\non-stop = 'replace'") + "[pools.zoo]\ncount = 1"));
    host.settle();
    let instance = |pool: &str, place: usize| {
        crate::support::text(
            &host.json(&format!("machine list --pool {pool}"))[place]["instance_id"],
        )
    };
    let (hidden, stopped, kept) = (instance("web", 0), instance("web", 1), instance("zoo", 0));
    cloud.world().hidden.insert(hidden.clone());
    [&stopped, &kept]
        .iter()
        .for_each(|id| cloud.world().instances.get_mut(*id).unwrap()["state"] = "stopped".into());
    eventually("both were replaced", || cloud.launched() == 5);
    host.settle();
    assert_eq!((cloud.stopped(), host.count("stopped")), (vec![stopped], 1));

    cloud.world().hidden.clear();
    eventually("it was an orphan", || host.environment()["orphans"] == json!([hidden]));
    host.run("pool roll web");
    assert_has(host.fails("wait"), "the roll waits: the environment has orphans");
    host.run("orphan stop --yes");
    eventually("the roll went on", || cloud.launched() == 7);
}

#[test]
fn the_brake_keeps_a_pool_from_replacing_what_vanished_at_once() {
    let cloud = Cloud::new();
    let host = cloud.host("missing-after = '200ms'");
    host.apply(&web("count = 8"));
    host.settle();
    cloud.world().instances.clear();
    host.until_state("braked");
    cloud.await_calls("identify", 4);
    assert_eq!(cloud.launched(), 8);
    host.run("env resume acme");
    eventually("it was whole again", || host.count("running") == 8);
    assert_eq!(cloud.launched(), 16);
}

#[test]
fn a_roll_to_a_broken_image_keeps_the_old_machines_and_says_why_it_paused() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    host.apply(&web("count = 4"));
    host.settle();
    let old = cloud.live();
    cloud.on("start", |_, _| refuse("invalid", "the image is corrupt"));
    host.apply(&web("count = 4\nimage = 'broken'"));
    assert_has(
        host.fails("wait --pool web"),
        "the roll is paused, since new machines fail: the image is corrupt",
    );
    host.apply(&web("count = 4"));
    host.settle();
    assert_eq!((cloud.live(), host.instance_ids(), host.machines().len()), (old.clone(), old, 4));
}

#[test]
fn a_roll_whose_new_machines_never_boot_pauses_until_it_is_told_to_go_on() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    host.apply(&web("count = 2\nboot-timeout = '1s'"));
    host.settle();
    cloud.world().newborn = json!({"state": "starting"});
    host.run("pool roll web");
    assert_has(
        host.fails("wait --timeout 2m"),
        "new machines fail: it was not ready within `boot-timeout`",
    );
    assert_eq!(Vec::from_iter(cloud.live()), ["i-000", "i-001"]);
    cloud.world().newborn = json!({"state": "running"});
    host.run("pool roll web --wait");
    assert!(
        cloud.live().len() == 2
            && !cloud.live().contains("i-000")
            && !cloud.live().contains("i-001")
    );
}

#[test]
fn ten_of_one_age_expire_within_the_budget_though_the_host_is_killed() {
    let cloud = Cloud::new();
    let mut host = cloud.host("missing-after = '1s'");
    let budget = "count = 10\nmax-surge = 1\nmax-unavailable = 2";
    host.apply(&web(budget));
    host.settle();
    let (old, extremes) = (cloud.live(), watch_extremes(&cloud));
    host.apply(&web(&format!("{budget}\nmax-age = '2s'")));
    eventually("the first went", || !cloud.stopped().is_empty());
    host.crash_and_restart();
    eventually("all were replaced", || cloud.live().is_disjoint(&old));
    let (fewest, most) = *extremes.lock().unwrap();
    assert!(fewest >= 8 && most <= 11, "from {fewest} to {most}");
}

#[test]
fn shrinking_spares_the_held_and_keeps_the_zones_even() {
    let host = Host::dummy("");
    host.run("machine add -n 5 --zone zone-a");
    host.apply(&web("count = 9"));
    host.settle();
    let zones = || host.json("pool list")[0]["zones"].clone();
    assert_eq!(zones(), json!({"zone-a": 3, "zone-b": 3, "zone-c": 3}));
    host.write("fleet.toml", web("count = 9\nmax-age = '1s'"));
    eventually("the plan said what max-age would replace", || {
        host.json("apply fleet.toml --dry-run")["pools"][0]["replace"] == 9
    });
    host.run("machine hold 13 --for 2h");
    assert_has(host.fails("pool scale web 3"), "add --yes");
    host.run("pool scale web 3 --yes --wait");
    assert_eq!(zones(), json!({"zone-a": 1, "zone-b": 1, "zone-c": 1}));
    host.run("pool scale web 0 --wait");
    assert_eq!(host.json("machine list --pool web")[0]["id"], "13");
    assert_has(host.run("pool list"), "1 machine over its count, and held");
    host.run("machine hold 13 --release");
    host.settle();
    assert_eq!(host.machines().len(), 5);
}

#[test]
fn a_removed_member_is_refilled_unless_the_pool_shrinks_with_it() {
    let host = Host::dummy("");
    host.apply(&web("count = 3"));
    host.settle();
    host.run("machine remove 0");
    host.run("machine remove 1 --shrink");
    host.settle();
    assert_eq!((host.machines().len(), &host.json("pool list")[0]["count"]), (2, &json!(2)));
    host.run("port open --pool web 443 --wait");
    assert_eq!(host.json("port list 2")[0]["pool"], "web");
    host.run("env destroy demo --yes");
    assert_eq!((host.json("pool list"), host.machines()), (json!([]), Vec::<Value>::new()));
}

#[test]
fn preferred_spot_falls_back_over_zones_and_then_to_on_demand_and_only_spot_waits() {
    let cloud = Cloud::new();
    cloud.world().zones = vec!["a", "b"];
    let host = cloud.host("");
    cloud.on("start", |world, launch| {
        match (launch["spot"] == true, launch["zone"] == "b" && world.launched < 2) {
            (true, false) => refuse("no-capacity", "no spot capacity"),
            _ => world.start(launch),
        }
    });
    host.apply(&web("count = 2\nspot = 'prefer'"));
    host.settle();
    assert!(host.machines().iter().all(|one| one["spot"] == true && one["zone"] == "b"));
    host.run("pool scale web 4 --wait");
    assert_eq!(host.machines().iter().filter(|one| one["spot"] == false).count(), 2);
    host.run("machine add --spot");
    host.until_message("4", "no spot capacity");
}
