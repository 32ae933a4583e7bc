//! The `lxd` provider, on a real LXD.

mod certificates;

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Host, LxdLab, assert_has, eventually, output, text};

fn instance_of(host: &Host, machine: &str) -> String {
    text(&host.machine(machine)["instance_id"])
}

fn names(listed: &[Value]) -> BTreeSet<String> {
    listed.iter().map(|one| text(&one["name"])).collect()
}

#[test]
#[ignore = "needs the LXD lab: make test-labs"]
fn a_pool_boots_runs_its_user_data_checks_in_and_takes_ssh() {
    let lab = LxdLab::up().with_debian();
    let host = lab.public_host(&lab.environment("image = 'debian'"));
    let key = host.path("key").display().to_string();
    output(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f", &key]));
    host.write("web.yaml", "#cloud-config\nruncmd: ['echo grüße > /run/greeting']\n");
    let public = std::fs::read_to_string(host.path("key.pub")).unwrap();
    host.apply(&format!(
        "[pools.web]\ncount = 2\nuser-data-file = 'web.yaml'\nssh-keys = ['{}']",
        public.trim()
    ));
    host.run("wait --ready --timeout 3m");
    for id in host.machine_ids() {
        let said = host.run(&format!("machine ssh -l debian -i {key} {id} cat /run/greeting"));
        assert_eq!(said, "grüße\n");
    }

    let inside = format!("lxc exec {} --", instance_of(&host, "0"));
    lab.run(&format!("{inside} cloud-init status --wait"));
    lab.run(&format!("{inside} hostler-agent status serving"));
    assert_has(host.machine("0"), "serving");
    lab.run(&format!("{inside} systemctl is-enabled hostler-agent"));
    let beat = format!("{inside} systemctl show hostler-agent -p ExecMainCode -p ExecMainStatus");
    eventually("a heartbeat went", || lab.run(&beat) == "ExecMainCode=1\nExecMainStatus=0\n");
    host.run("env destroy lxd --yes");
    host.settle();
    assert_eq!(lab.instances().len(), 0);
}

#[test]
#[ignore = "needs the LXD lab: make test-labs"]
fn constraints_become_limits_and_a_running_machine_has_its_address() {
    let lab = LxdLab::up();
    let host = lab.host("");
    host.run("env check");
    host.run("machine add --constraints 'cores=1 mem=300M root-disk=2G' --tag team=web --wait");
    let (machine, instance) = (host.machine("0"), lab.instances().remove(0));
    assert_eq!(machine["hardware"]["memory_mib"], 300);
    assert_has(&machine["dns_name"], "10.77.0.");
    assert_eq!(instance["devices"]["root"]["size"], "2048MiB");
    assert_eq!(instance["config"]["user.tag.team"], "web");
    assert_eq!(instance["config"]["limits.memory"], "300MiB");
    let nproc = format!("lxc exec {} -- nproc", text(&instance["name"]));
    eventually("it had one core", || lab.run(&nproc) == "1\n");
    assert_has(host.fails("machine add --constraints cores=9999 --wait"), "cores=9999");
}

#[test]
#[ignore = "needs the LXD lab: make test-labs"]
fn kills_in_mid_launch_leave_no_double_and_no_leak() {
    let lab = LxdLab::up();
    let mut host = lab.host("");
    for round in 0..5 {
        host.run("machine add -n 2");
        eventually("a container was made", || lab.instances().len() > 2 * round);
        host.crash_and_restart();
    }
    host.settle();
    assert_eq!((host.count("running"), host.instance_ids()), (10, names(&lab.instances())));
    assert!(lab.instances().iter().all(|instance| instance["status"] == "Running"));

    host.run("machine add -n 2");
    host.run("env destroy lxd --yes");
    eventually("a container was deleted", || lab.instances().len() < 10);
    host.crash_and_restart();
    host.settle();
    assert_eq!((host.machines().len(), lab.instances().len()), (0, 0));
}

#[test]
#[ignore = "needs the LXD lab: make test-labs"]
fn kept_copied_and_foreign_instances_outlive_the_environment() {
    let lab = LxdLab::up();
    lab.run("lxc launch busybox foreign");
    let host = lab.host("audit-interval = '300ms'");
    host.run("machine add -n 2 --wait");
    let (kept, original) = (instance_of(&host, "0"), instance_of(&host, "1"));
    lab.run(&format!("lxc copy {original} copy"));
    host.run("machine remove 0 --keep-instance");
    lab.run(&format!("lxc stop --force {original}"));
    host.until_status("1", "stopped");
    host.run("env destroy lxd --yes");
    host.settle();

    assert_eq!(names(&lab.instances()), ["copy".into(), "foreign".into(), kept.clone()].into());
    let kept = lab.query(&format!("/1.0/instances/{kept}"));
    assert_eq!(kept["status"], "Running");
    assert!(!kept["config"].to_string().contains("user.hostler"), "{kept}");
}

#[test]
#[ignore = "needs the LXD lab: make test-labs"]
fn what_the_server_refuses_is_said_and_leaves_nothing() {
    let lab = LxdLab::up();
    lab.run("lxc profile create broken");
    lab.run("lxc profile device add broken eth1 nic nictype=bridged parent=nowhere0");
    let host = lab.host("");
    for (id, (arguments, cause)) in [
        ("--image nothing", "no image `nothing`"),
        (r#"--option profiles=["default","absent"]"#, "absent"),
        (r#"--option profiles=["broken"]"#, "root"),
        (r#"--option profiles=["default","broken"]"#, "nowhere0"),
    ]
    .into_iter()
    .enumerate()
    {
        host.run(&format!("machine add {arguments}"));
        host.until_status(&id.to_string(), "error");
        assert_has(&host.machine(&id.to_string())["message"], cause);
    }
    assert_eq!(lab.instances().len(), 0);

    let fingerprint = text(&lab.query("/1.0/certificates?recursion=1")[0]["fingerprint"]);
    lab.run(&format!("lxc config trust remove {fingerprint}"));
    host.fails("env check");
    host.until_state("suspended");
    assert_has(&host.environment()["message"], "does not trust the client certificate");
}

#[test]
#[ignore = "needs the LXD lab: make test-labs"]
fn a_file_on_a_volume_is_read_back_from_the_replacement() {
    let lab = LxdLab::up();
    let host = lab.host("");
    host.run("machine add --wait");
    // The replacement gets other user ids on the server than the first container has.
    lab.run("lxc profile set default security.idmap.isolated=true");
    host.run("volume create data --size 1G --machine 0 --wait");
    assert_eq!(host.json("volume list")[0]["device_link"], "/mnt/data");
    let first = instance_of(&host, "0");
    lab.run(&format!(
        "lxc exec {first} -- sh -c 'echo kept > /mnt/data/note; chown 12:34 /mnt/data/note'"
    ));

    host.run("machine replace 0");
    host.settle();
    let second = instance_of(&host, &text(&host.json("volume list")[0]["machine"]));
    assert_ne!(first, second);
    let read = "sh -c 'cd /mnt/data; echo more >> note; cat note; stat -c %u:%g note'";
    assert_eq!(lab.run(&format!("lxc exec {second} -- {read}")), "kept\nmore\n12:34\n");

    host.run("volume detach data");
    host.run("volume remove data --yes");
    host.settle();
    assert_eq!((lab.instances().len(), lab.volumes().len()), (1, 0));
}

#[test]
#[ignore = "needs the LXD lab: make test-labs"]
fn a_container_left_between_creation_and_start_is_replaced() {
    let lab = LxdLab::up();
    // With no network it stays `starting`, which gives the time to put it back to before its start.
    lab.run("lxc profile device remove default eth0");
    let mut host = lab.host("");
    host.run("machine add");
    eventually("its launch was closed", || host.machine("0")["instance_id"].is_string());
    host.kill();
    let first = lab.instances().remove(0);
    let name = text(&first["name"]);
    eventually("it was deleted", || {
        lab.command(&format!("lxc delete --force {name}")).status().unwrap().success()
    });
    let mark = ["environment", "nonce", "name"].map(|key| format!("user.hostler.{key}"));
    let mark = mark.map(|key| format!("--config {key}={}", text(&first["config"][&key])));
    lab.run(&format!("lxc init busybox {name} {}", mark.join(" ")));
    lab.run("lxc profile device add default eth0 nic name=eth0 network=labbr0");

    host.start();
    host.settle();
    assert_has(host.log(), "created, and never started");
    assert_eq!((host.count("running"), host.instance_ids()), (1, names(&lab.instances())));
}

#[test]
#[ignore = "needs the LXD lab: make test-labs"]
fn compressed_user_data_runs() {
    let lab = LxdLab::up().with_debian();
    let host = lab.host("image = 'debian'");
    let script = host.write("script", "#!/bin/sh\necho unpacked > /run/proof\n");
    output(Command::new("gzip").arg(script));
    host.run("machine add --user-data-file script.gz --wait");
    let read = format!("lxc exec {} -- cat /run/proof", instance_of(&host, "0"));
    eventually("it ran", || lab.command(&read).output().unwrap().stdout == b"unpacked\n");
}

#[test]
#[ignore = "needs the LXD lab: make test-labs"]
fn volumes_and_profiles_that_change_at_once_all_arrive() {
    let lab = LxdLab::up();
    lab.run("lxc profile create extra");
    let host = lab.host("");
    host.run("machine add --wait");
    host.run("env pause lxd");
    for number in 0..8 {
        host.run(&format!("volume create v{number} --size 1G --machine 0"));
    }
    host.run(r#"machine set 0 --option profiles=["default","extra"]"#);
    host.run("env resume lxd");
    host.settle();
    let instance = lab.instances().remove(0);
    assert_eq!(instance["profiles"], json!(["default", "extra"]));
    let inside = format!("lxc exec {} --", text(&instance["name"]));
    assert_eq!(lab.run(&format!("{inside} grep -c ' /mnt/v' /proc/mounts")), "8\n");
    assert_eq!(instance["devices"].as_object().unwrap().len(), 8);

    host.run("volume create shelf --size 1G --option path=/srv/shelf --wait");
    host.run("volume attach shelf 0 --read-only");
    host.settle();
    let refused = lab.command(&format!("{inside} touch /srv/shelf/new")).output().unwrap();
    assert_has(String::from_utf8_lossy(&refused.stderr), "Read-only");
}

#[test]
#[ignore = "needs the LXD lab: make test-labs"]
fn a_cluster_s_members_are_zones_and_a_project_holds_all_that_is_made() {
    let lab = LxdLab::up();
    lab.run("lxc cluster enable first");
    lab.run(
        "lxc project create team --config features.images=false --config features.profiles=false",
    );
    let mut host = lab.unstarted_host();
    let environment = lab.environment("settings.project = 'team'");
    host.configure(&environment.replace("server.crt", "cluster.crt"));
    host.start();
    host.until_state("ready");
    host.run("machine add --wait");
    host.run("volume create data --size 1G --machine 0 --wait");
    assert_eq!(host.machine("0")["zone"], "first");
    let held = || lab.query("/1.0/projects/team")["used_by"].to_string();
    assert_has(held(), &instance_of(&host, "0"));
    assert_has(held(), "/volumes/custom/data-");
    assert_eq!((lab.instances().len(), lab.volumes().len()), (0, 0));

    host.run("machine remove 0");
    host.settle();
    host.run("volume remove data --yes");
    host.settle();
    assert_eq!(held(), "[]");
}
