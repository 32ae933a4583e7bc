//! Volumes on the EC2 lab and on a real OpenStack, judged by each cloud's own API.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Ec2Lab, Host, Project, assert_has, eventually, items, text};

const VOLUMES: usize = 20;

/// A volume that is no root disk, as its cloud has it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Disk {
    id: String,
    /// Instance and device name.
    attachments: Vec<(String, String)>,
}

fn disk(id: &Value, attachments: &Value, instance: &str, device: &str) -> Disk {
    let attachment = |one: &Value| (text(&one[instance]), text(&one[device]));
    Disk { id: text(id), attachments: items(attachments).iter().map(attachment).collect() }
}

fn ebs_disks(lab: &Ec2Lab) -> BTreeSet<Disk> {
    let volumes = lab.call("describe_volumes", &json!({}));
    let disks = items(&volumes["Volumes"]).iter();
    let disks = disks.filter(|one| one["Attachments"][0]["Device"] != "/dev/sda1");
    disks.map(|one| disk(&one["VolumeId"], &one["Attachments"], "InstanceId", "Device")).collect()
}

fn cinder_disks(project: &Project) -> BTreeSet<Disk> {
    let volumes = project.volumes();
    volumes.iter().map(|one| disk(&one["id"], &one["attachments"], "server_id", "device")).collect()
}

fn volumes(host: &Host) -> BTreeMap<String, Value> {
    items(&host.json("volume list")).iter().map(|one| (text(&one["name"]), one.clone())).collect()
}

fn until_message(host: &Host, name: &str, part: &str) {
    let said = || volumes(host)[name]["message"].to_string().contains(part);
    eventually(&format!("volume {name} said `{part}`"), said);
}

/// Machines 0 and 2 are in the first zone, and 1 and 3 in the second.
fn add_four_machines(host: &Host, zones: [&str; 2]) {
    for zone in [zones, zones].concat() {
        host.run(&format!("machine add --zone {zone}"));
    }
    host.settle();
}

/// Creates twenty volumes, ten for each of two machines, moves them to two others, and removes
/// them. `disturb` runs while each lot of four is under way.
fn create_move_and_remove(
    host: &mut Host,
    mut disturb: impl FnMut(&mut Host),
    ask_cloud: impl Fn() -> BTreeSet<Disk>,
) {
    let mut for_each_volume = |host: &mut Host, commands: &dyn Fn(usize) -> Vec<String>| {
        for n in 0..VOLUMES {
            commands(n).iter().for_each(|command| _ = host.run(&format!("volume {command}")));
            if n % 4 == 3 {
                disturb(host);
            }
        }
        host.run("wait --timeout 10m");
    };
    let ids_once_on = |host: &Host, first_machine: usize| {
        let (listed, machines) = (volumes(host), host.machines());
        assert_eq!(listed.len(), VOLUMES, "{listed:#?}");
        let expected = |n: usize| {
            let volume = &listed[&format!("v{n}")];
            assert_eq!(volume["status"], "attached", "{volume}");
            assert_has(&volume["device_link"], "/dev/disk/by-id/");
            let instance = text(&machines[first_machine + n % 2]["instance_id"]);
            let attachments = vec![(instance, text(&volume["device_name"]))];
            Disk { id: text(&volume["volume_id"]), attachments }
        };
        let expected: Vec<_> = (0..VOLUMES).map(expected).collect();
        let places: BTreeSet<_> = expected.iter().map(|disk| &disk.attachments).collect();
        assert_eq!(places.len(), VOLUMES, "two volumes share a device");
        let ids: Vec<_> = expected.iter().map(|disk| disk.id.clone()).collect();
        assert_eq!(ask_cloud(), BTreeSet::from_iter(expected));
        ids
    };

    for_each_volume(host, &|n| vec![format!("create v{n} --size 1G --machine {}", n % 2)]);
    let created = ids_once_on(host, 0);
    for_each_volume(host, &|n| vec![format!("detach v{n}"), format!("attach v{n} {}", 2 + n % 2)]);
    assert_eq!(ids_once_on(host, 2), created);
    for_each_volume(host, &|n| vec![format!("detach v{n}"), format!("remove v{n} --yes")]);
    assert_eq!((ask_cloud(), volumes(host)), Default::default());
}

/// Two kills, each at a moment that falls before, during or after the cloud's work.
fn killer(longest_pause_ms: u64) -> impl FnMut(&mut Host) {
    let mut dice = fastrand::Rng::with_seed(5);
    move |host| {
        for _ in 0..2 {
            sleep(Duration::from_millis(dice.u64(0..longest_pause_ms)));
            host.crash_and_restart();
        }
    }
}

const EC2_ZONES: [&str; 2] = ["us-east-1a", "us-east-1c"];

#[test]
fn twenty_ebs_volumes_come_through_faults_and_thirty_kills() {
    let lab = Ec2Lab::up();
    let mut host = lab.host("");
    add_four_machines(&host, EC2_ZONES);
    let faults = json!({"error_share": 0.1, "drop_share": 0.1, "lag_s": 2, "latency_ms": 200});
    lab.configure(&faults);
    let ask_cloud = || {
        lab.configure(&json!({"error_share": 0, "drop_share": 0, "lag_s": 0}));
        let disks = ebs_disks(&lab);
        lab.configure(&faults);
        disks
    };
    create_move_and_remove(&mut host, killer(900), ask_cloud);
    let stats = lab.stats();
    println!("{stats}");
    assert_eq!(stats["volumes_created"], VOLUMES);
    assert!(stats["dropped"].as_u64() > Some(0), "no reply was lost");
}

#[test]
fn an_ebs_volume_costs_one_write_for_each_step() {
    let lab = Ec2Lab::up();
    let mut host = lab.host("");
    add_four_machines(&host, EC2_ZONES);
    lab.reset_stats();
    create_move_and_remove(&mut host, |_| (), || ebs_disks(&lab));
    let calls = &lab.stats()["calls"];
    println!("{calls}");
    let writes = ["CreateVolume", "AttachVolume", "DetachVolume", "DeleteVolume"];
    assert_eq!(writes.map(|action| &calls[action]), [20, 40, 40, 20], "{calls}");
    assert!(calls["DescribeVolumes"].as_u64() <= Some(200), "{calls}");
}

#[test]
fn an_ebs_volume_is_born_as_asked_takes_a_free_device_and_outlives_its_machine() {
    let lab = Ec2Lab::up();
    let host = lab.host("audit-interval = '1s'");
    host.run("machine add --zone us-east-1a --wait");
    let theirs = lab.call("create_volume", &json!({"AvailabilityZone": "us-east-1a", "Size": 1}));
    let instance = &host.machine("0")["instance_id"];
    let attach =
        json!({"VolumeId": theirs["VolumeId"], "InstanceId": instance, "Device": "/dev/xvdf"});
    lab.call("attach_volume", &attach);

    host.run("volume create plain --size 1500M --machine 0 --wait");
    host.run("volume create fast --size 8G --machine 0 --option iops=4000 --option throughput=250 --option kms-key=alias/mine --wait");
    let listed = volumes(&host);
    let describe = |name: &str, fields: &[&str]| {
        let reply =
            lab.call("describe_volumes", &json!({"VolumeIds": [listed[name]["volume_id"]]}));
        Value::from_iter(fields.iter().map(|field| reply["Volumes"][0][field].clone()))
    };
    assert_eq!(describe("plain", &["VolumeType", "Encrypted", "Size"]), json!(["gp3", true, 2]));
    assert_eq!(
        describe("fast", &["Iops", "Throughput", "KmsKeyId"]),
        json!([4000, 250, "alias/mine"])
    );
    let serial = text(&listed["plain"]["volume_id"]).replace('-', "");
    assert_eq!(listed["plain"]["device_name"], "/dev/sdg");
    assert_has(
        &listed["plain"]["device_link"],
        &format!("nvme-Amazon_Elastic_Block_Store_{serial}"),
    );
    assert_has(
        host.fails("volume create bad --size 8G --machine 0 --option type=io2 --wait"),
        "Iops",
    );
    host.run("volume remove bad --yes");

    // Neither the root disk nor their volume is taken for an orphan.
    host.run("machine remove 0 --wait");
    host.settle();
    let statuses: Vec<_> = volumes(&host).values().map(|one| text(&one["status"])).collect();
    assert_eq!((statuses, ebs_disks(&lab).len()), (vec!["available".to_owned(); 2], 3));
    host.run("env destroy aws --yes");
    let left = Disk { id: text(&theirs["VolumeId"]), attachments: Vec::new() };
    assert_eq!(ebs_disks(&lab), [left].into());
}

#[test]
#[ignore = "needs the OpenStack lab: make test-labs"]
fn twenty_cinder_volumes_come_through_thirty_kills() {
    let project = Project::new();
    // A creation that was committed and never sent is given up after this long.
    let mut host = project.host("missing-after = '30s'");
    add_four_machines(&host, ["az1", "az2"]);
    // Cinder does not show what was deleted, so a twin has to be seen while it lasts.
    let (mut kill, mut seen) = (killer(3000), BTreeSet::new());
    let disturb = |host: &mut Host| {
        kill(host);
        seen.extend(cinder_disks(&project).into_iter().map(|disk| disk.id));
    };
    create_move_and_remove(&mut host, disturb, || cinder_disks(&project));
    assert_eq!(seen.len(), VOLUMES);
    host.run("env destroy lab --yes");
    project.assert_empty();
}

#[test]
#[ignore = "needs the OpenStack lab: make test-labs"]
fn a_cinder_volume_outlives_a_server_that_is_deleted_by_hand() {
    let project = Project::new();
    // The root volume is never taken for one of ours.
    let host = project.host("settings = { boot-from-volume = true }\naudit-interval = '2s'");
    host.run("machine add --zone az1 --wait");
    host.run("volume create data --size 1G -e lab --zone az1 --wait");
    assert_has(host.fails("volume attach data 0 --read-only"), "read-only");
    host.run("volume attach data 0");
    host.settle();
    let server = text(&host.machine("0")["instance_id"]);
    project.call("DELETE", "nova", &format!("/servers/{server}"), &Value::Null);
    eventually("only ours was left, and free", || {
        let left = project.volumes();
        left.len() == 1 && left[0]["status"] == "available"
    });
    host.run("machine remove 0 --wait");
    host.settle();
    assert_eq!(volumes(&host)["data"]["status"], "available");
    assert_eq!((volumes(&host).len(), project.volumes().len()), (1, 1));
    host.run("env destroy lab --yes");
    project.assert_empty();
}

#[test]
#[ignore = "needs the OpenStack lab: make test-labs"]
fn cinder_volumes_find_a_zone_wait_for_quota_and_are_refused_in_cinders_words() {
    let project = Project::new();
    project.set_volume_quota(&json!({"volumes": 1, "per_volume_gigabytes": 5}));
    let mut host = project.host("");
    let create = |name: &str| format!("volume create {name} -e lab --zone az2");
    assert_has(host.fails(&format!("{} --size 6G --wait", create("big"))), "maximum allowed limit");
    assert_has(
        host.fails(&format!("{} --size 1G --option type=gold --wait", create("gold"))),
        "gold could not be found",
    );

    // Cinder has no `az2`, so this goes to its default zone.
    host.run(&format!("{} --size 1G --wait", create("first")));
    host.configure(&Project::environment("settings = { volume-zones = { az2 = 'store2' } }"));
    host.crash_and_restart();
    host.run(&format!("{} --size 1G", create("second")));
    until_message(&host, "second", "Maximum number of volumes allowed");
    project.set_volume_quota(&json!({"volumes": 2}));
    eventually("it was created", || volumes(&host)["second"]["status"] == "available");
    let zone = |one: &Value| (text(&one["name"]), text(&one["availability_zone"]));
    let zones = Value::from_iter(project.volumes().iter().map(zone));
    assert_eq!(zones, json!({"first": "az1", "second": "store2"}));
    host.run("env destroy lab --yes");
    project.assert_empty();
}

#[test]
#[ignore = "needs the OpenStack lab: make test-labs"]
fn a_cloud_with_no_cinder_runs_machines_and_refuses_volumes() {
    let project = Project::new();
    project.hide_cinder();
    let host = project.host("audit-interval = '1s'");
    host.run("machine add --wait");
    assert_has(host.fails("volume create data --size 1G --machine 0 --wait"), "block-storage");
    host.run("env destroy lab --yes");
    project.assert_empty();
}
