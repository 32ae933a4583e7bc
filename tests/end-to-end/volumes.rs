//! Volumes: their life cycle on the dummy, and each fault on the scripted cloud.

use serde_json::{Value, json};

use crate::support::{Cloud, Host, assert_has, eventually, items, refuse};

fn volumes(host: &Host) -> Vec<Value> {
    items(&host.json("volume list")).to_vec()
}

#[track_caller]
fn volume(host: &Host, name: &str) -> Value {
    volumes(host).into_iter().find(|one| one["name"] == name).unwrap()
}

#[track_caller]
fn until(host: &Host, name: &str, status: &str) {
    eventually(&format!("{name} was {status}"), || volume(host, name)["status"] == status);
}

/// Machine 0 with the volume `data` on it.
fn attached(cloud: &Cloud, lines: &str) -> Host {
    let host = cloud.host(lines);
    host.run("machine add");
    host.run("volume create data --size 10G --machine 0 --wait");
    host
}

fn attachments(cloud: &Cloud) -> Vec<Value> {
    items(&cloud.world().volumes["v-000"]["attachments"])
        .iter()
        .map(|one| one["instance"].clone())
        .collect()
}

#[test]
fn a_volume_waits_for_its_machine_and_outlives_it() {
    let host = Host::dummy("");
    host.run("env pause demo");
    host.run("machine add --name db --zone zone-b");
    assert_has(
        host.run("volume create Data --size 10GiB --machine db"),
        "waits for machine 0 to run",
    );
    host.run("volume create spare --size 1G --machine db");
    host.run("volume detach spare");
    assert_eq!(host.json("volume create spare --size 2G")["size_mib"], 2048);
    host.run("volume remove spare --yes");
    host.run("env resume demo");
    host.settle();

    let [data] = &volumes(&host)[..] else { panic!("{:?}", volumes(&host)) };
    assert_eq!(
        (&data["status"], &data["zone"], &data["machine"]),
        (&json!("attached"), &json!("zone-b"), &json!("0"))
    );
    assert!(data["device_name"].is_string() && data["device_link"].is_string());
    assert_eq!(host.machine("db")["volumes"], json!(["data"]));
    host.run("volume create data --size 10240 --machine db --wait");
    assert_has(host.fails("volume create data --size 20G"), "differs in size (10G)");
    assert_has(host.fails("volume remove data --yes"), "is on machine 0");

    host.run("machine remove db --wait");
    let kept = volume(&host, "data");
    assert_eq!((&kept["status"], &kept["volume_id"]), (&json!("available"), &data["volume_id"]));
    assert_has(host.fails("volume remove data"), "all its data; add --yes");
    host.run("volume remove data --yes --wait");
    assert_eq!(host.run("volume list").trim(), "No volumes.");
}

#[test]
fn a_replacement_takes_over_the_volumes_as_they_were_attached() {
    let host = Host::dummy("");
    host.run("machine add --name db --scratch-volume tmp=5G");
    host.run("volume create data --size 1G --machine db");
    host.run("volume create seed --size 1G --machine db --read-only");
    host.settle();
    let before = volume(&host, "data")["volume_id"].clone();
    host.run("machine replace db --wait");

    let on_new = |name| {
        (volume(&host, name)["status"] == "attached" && volume(&host, name)["machine"] == "1")
            .then(|| volume(&host, name)["read_only"].clone())
    };
    assert_eq!(
        ["data", "seed", "tmp.1"].map(on_new),
        [false, true, false].map(|one| Some(json!(one)))
    );
    host.settle();
    assert_eq!((volume(&host, "data")["volume_id"].clone(), volumes(&host).len()), (before, 3));
}

#[test]
fn a_volume_holds_a_new_machine_to_its_zone_and_refuses_one_elsewhere() {
    let host = Host::dummy("");
    host.run("machine add --zone zone-a --wait");
    host.run("volume create data --size 1G --zone ZONE-C --wait");
    assert_has(host.fails("volume attach data 0"), "is in zone-c and machine 0 in zone-a");
    host.run("env pause demo");
    host.run("machine add");
    host.run("machine add --zone zone-b");
    assert_has(host.fails("volume attach data 2"), "constraints of machine 2 rule out");
    host.run("volume attach data 1");
    host.run("env resume demo");
    host.settle();
    assert_eq!(
        (&host.machine("1")["zone"], &volume(&host, "data")["status"]),
        (&json!("zone-c"), &json!("attached"))
    );
    assert_has(host.fails("volume attach data 1 --read-only"), "is writable on machine 1");
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    let host = Host::dummy("");
    host.run("machine add --scratch-volume tmp=1G --wait");
    for (line, cause) in [
        ("volume create my.data --size 1G", "cannot name a volume"),
        ("volume create data --size big", "is not a size"),
        ("volume create data --size 0", "more than 0"),
        ("volume create data --size 1G --zone zone-z", "no zone `zone-z`"),
        ("volume create data --size 1G --machine 9", "no machine `9`"),
        ("volume create data --size 1G --option speed=1", "unknown key `speed`"),
        ("volume detach tmp.1", "did you mean `tmp.0`"),
        ("volume remove tmp.0 --yes", "is a scratch volume"),
        ("machine add --scratch-volume a=1G --scratch-volume A=2G", "`a` is given twice"),
    ] {
        assert_has(host.fails(line), cause);
    }
    assert_eq!(volumes(&host).len(), 1);
}

#[test]
fn scratch_volumes_die_with_their_machines_and_named_ones_do_not() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    host.apply(
        "[pools.ci]\ncount = 3\nscratch-volumes = { cache = '10G', logs = { size = '1G' } }",
    );
    host.run("wait --pool ci");
    assert_eq!(volumes(&host).iter().filter(|one| one["status"] == "attached").count(), 6);
    host.run("volume create keep --size 1G --machine 0 --wait");

    cloud.world().instances.get_mut("i-002").unwrap()["state"] = "terminated".into();
    host.run("machine remove 1 --force");
    eventually("both were replaced", || host.machine_ids() == ["0", "3", "4"]);
    host.run("pool remove ci --yes");
    host.settle();
    let left: Vec<_> = cloud.world().volumes.values().map(|one| one["name"].clone()).collect();
    assert_eq!(left, ["keep"]);

    assert_has(host.fails("env destroy acme"), "1 volume with all their data");
    host.run("env destroy acme --yes");
    assert!(cloud.world().volumes.is_empty());
}

#[test]
fn a_lost_reply_or_a_crash_makes_no_second_volume() {
    for features in [&[][..], &["idempotent-volumes"]] {
        let cloud = Cloud::with(features);
        cloud.world().hide_new = true;
        cloud.on("create-volume", |world, call| {
            world.create_volume(call).and(refuse("uncertain", "lost"))
        });
        let mut host = cloud.host("");
        host.run("volume create data --size 1G");
        eventually("it was created", || cloud.world().volumes_created == 1);
        for _ in 0..3 {
            host.crash_and_restart();
            cloud.await_calls("list-volumes", 2);
        }
        assert_eq!(volume(&host, "data")["status"], "creating");
        cloud.world().hidden.clear();
        host.settle();
        assert_eq!(
            (volume(&host, "data")["volume_id"].clone(), cloud.world().volumes_created),
            (json!("v-000"), 1)
        );
    }
}

#[test]
fn a_volume_that_shows_after_its_launch_was_given_up_is_deleted() {
    let cloud = Cloud::new();
    cloud.on("create-volume", |world, call| {
        let (first, created) = (world.volumes_created == 0, world.create_volume(call));
        world.hidden.extend(first.then(|| "v-000".into()));
        if first { refuse("uncertain", "lost") } else { created }
    });
    let host = cloud.host("missing-after = '1s'");
    host.run("volume create data --size 1G --wait");
    cloud.world().hidden.clear();
    eventually("the twin went", || cloud.world().volumes_deleted == ["v-000"]);
    host.settle();
    assert_eq!((volumes(&host).len(), &volume(&host, "data")["volume_id"]), (1, &json!("v-001")));
}

#[test]
fn a_volume_that_is_removed_while_its_creation_is_in_doubt_is_not_left() {
    let cloud = Cloud::new();
    cloud.hold("create-volume");
    let mut host = cloud.host("");
    host.run("volume create data --size 1G");
    eventually("it was created", || cloud.world().volumes_created == 1);
    host.run("volume remove data --yes");
    host.crash_and_restart();
    host.settle();
    assert_eq!((volumes(&host).len(), cloud.world().volumes.len()), (0, 0));
}

#[test]
fn a_volume_with_an_unknown_nonce_is_reported_and_deleted_only_on_an_order() {
    let cloud = Cloud::new();
    let host = attached(&cloud, "");
    let copy = json!({"nonce": "other", "name": "x", "size_mib": 1, "zone": "a", "mark": host.environment()["id"]});
    cloud.world().create_volume(&copy).unwrap();
    eventually("it was reported", || host.environment()["orphaned_volumes"] == 1);
    assert_has(host.run("env destroy acme --yes"), "1 orphaned volume");
    assert_eq!(cloud.world().volumes_deleted, ["v-000"]);

    let [orphan] = &volumes(&host)[..] else { panic!() };
    assert_eq!(orphan["status"], "orphan");
    host.run(&format!("volume remove {} --yes --wait", orphan["name"].as_str().unwrap()));
    assert!(cloud.world().volumes.is_empty());
}

#[test]
fn a_copy_that_has_kept_the_nonce_is_an_orphan() {
    let cloud = Cloud::new();
    let host = attached(&cloud, "");
    let original = cloud.world().volumes["v-000"].clone();
    cloud.world().create_volume(&original).unwrap();
    eventually("it was reported", || host.environment()["orphaned_volumes"] == 1);
    host.run("env destroy acme --yes");
    assert_eq!(cloud.world().volumes_deleted, ["v-000"]);
}

#[test]
fn a_kept_instances_scratch_volumes_are_kept() {
    let host = Host::dummy("");
    host.run("machine add -n 2 --scratch-volume cache=1G --wait");
    host.run("machine remove 0 --keep-instance");
    host.run("machine remove 1 --keep-instance --force");
    eventually("both were free", || volumes(&host).iter().all(|one| one["status"] == "available"));
    assert_eq!(Vec::from_iter(volumes(&host).iter().map(|one| one["role"].clone())), ["named"; 2]);
}

#[test]
fn a_delete_whose_reply_is_lost_ends_once_the_volume_is_absent() {
    let cloud = Cloud::new();
    let host = cloud.host("missing-after = '1h'");
    host.run("volume create data --size 1G --wait");
    cloud.on("delete-volume", |world, call| {
        world.delete_volume(call).and(refuse("uncertain", "lost"))
    });
    host.run("volume remove data --yes --wait --timeout 2m");
    assert_eq!(volumes(&host).len(), 0);
}

#[test]
fn the_audit_and_a_restart_put_an_attachment_back() {
    for (lines, restart) in [("", false), ("audit-interval = '1h'", true)] {
        let cloud = &Cloud::new();
        let mut host = attached(cloud, lines);
        cloud.world().detach_volume(&json!({"volume": "v-000", "instance": "i-000"})).unwrap();
        if restart {
            host.crash_and_restart();
        }
        eventually("it was attached again", || attachments(cloud) == ["i-000"]);
        assert_has(host.run("events"), "attaching it again");
    }
}

#[test]
fn an_attachment_made_by_hand_is_undone_only_on_an_order() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    host.run("machine add -n 2 --wait");
    host.run("volume create data --size 1G --wait");
    cloud
        .world()
        .attach_volume(&json!({"volume": "v-000", "instance": "i-001", "read_only": false}))
        .unwrap();
    until(&host, "data", "attached");
    assert_has(
        host.fails("volume remove data --yes --wait"),
        "attached to i-001, which is not on record",
    );
    assert_eq!((cloud.calls("detach-volume"), cloud.calls("delete-volume")), (0, 0));
    host.run("volume detach data");
    host.settle();
    assert!(cloud.world().volumes.is_empty());
}

#[test]
fn a_detach_does_not_overtake_an_attach() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    host.run("machine add -n 2 --wait");
    cloud.hold("attach-volume");
    host.run("volume create data --size 1G --machine 0");
    eventually("the attach was sent", || cloud.calls("attach-volume") == 1);
    host.run("volume detach data");
    host.run("volume attach data 1");
    cloud.await_calls("list-volumes", 3);
    assert_eq!(cloud.calls("detach-volume"), 0);
    cloud.behave("attach-volume");
    host.settle();
    assert_eq!(attachments(&cloud), ["i-001"]);
}

#[test]
fn a_stuck_detach_is_reported_at_its_deadline_and_can_be_forced() {
    let host = Host::dummy("detach-timeout = '1s'");
    host.run("machine add --wait");
    host.run("volume create data --size 1G --machine 0 --option stuck-detach=true --wait");
    assert_has(host.fails("volume detach data --wait"), "`hostler volume detach data --force`");
    assert_eq!(volume(&host, "data")["status"], "error");
    assert_has(host.run("volume detach data --force --wait"), "is available");

    host.run("volume attach data 0 --wait");
    host.run("machine remove 0 --wait");
    until(&host, "data", "available");
    assert_has(host.run("events"), "has not come off within `detach-timeout`");
}

#[test]
fn a_machine_is_stopped_only_after_its_volumes_are_off_through_a_restart_too() {
    let cloud = Cloud::new();
    let mut host = attached(&cloud, "");
    cloud.on("detach-volume", |_, _| refuse("not-ready", "busy"));
    host.run("machine remove 0");
    host.crash_and_restart();
    cloud.await_calls("detach-volume", 2);
    assert_eq!((&host.machine("0")["life"], cloud.stopped().len()), (&json!("dying"), 0));
    assert_has(host.run("status"), "volume data: cannot detach it: busy");
    cloud.behave("detach-volume");
    host.settle();
    assert_eq!((cloud.stopped().len(), attachments(&cloud).len()), (1, 0));
}

#[test]
fn a_volume_that_vanishes_is_reported_and_never_made_anew() {
    let cloud = Cloud::new();
    let host = attached(&cloud, "missing-after = '1s'");
    cloud.world().hidden.insert("v-000".into());
    eventually("it counted as gone", || {
        volume(&host, "data")["message"].to_string().contains("vanished")
    });
    assert_has(host.fails("wait"), "1 volume cannot go on without help");
    cloud.world().hidden.clear();
    cloud.await_calls("list-volumes", 3);
    assert_eq!(cloud.calls("create-volume") + cloud.calls("delete-volume"), 1);
    host.settle();
    assert_eq!(
        (&volume(&host, "data")["machine"], &volume(&host, "data")["message"]),
        (&json!("0"), &Value::Null)
    );
}

#[test]
fn the_clouds_refusals_are_shown_and_can_be_got_past() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    cloud.on("create-volume", |_, _| refuse("invalid", "too small"));
    assert_has(host.fails("volume create data --size 1M --wait"), "too small");
    cloud.on("create-volume", |_, _| refuse("quota", "over quota"));
    host.run("volume create data --size 1G");
    eventually("it said why it waits", || host.run("status").contains("over quota"));
    cloud.behave("create-volume");
    host.settle();
    assert_eq!(volume(&host, "data")["size_mib"], 1024);
    host.run("machine add");
    cloud.on("attach-volume", |_, _| refuse("invalid", "no slot is free"));
    assert_has(host.fails("volume attach data 0 --wait"), "cannot attach it: no slot is free");
    host.run("volume detach data --wait");
}

#[test]
fn an_environment_that_never_had_a_volume_asks_about_none_and_one_that_has_stays_configured() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    host.run("machine add --wait");
    cloud.await_calls("list", 2);
    assert_eq!(cloud.calls("list-volumes"), 0);
    host.run("volume create data --size 1G --wait");
    host.run("machine remove 0 --wait");
    host.configure("");
    assert_has(&host.json("status")["config_error"], "still has machines, volumes");
}
