//! The `lxd` provider, on a real LXD.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

use crate::support::{Host, LxdLab, assert_has, eventually, output, text};

fn instance_of(host: &Host, machine: &str) -> String {
    text(&host.machine(machine)["instance_id"])
}

fn names(listed: &[Value]) -> BTreeSet<String> {
    listed.iter().map(|one| text(&one["name"])).collect()
}

#[test]
#[ignore = "needs root, for the LXD lab"]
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
    host.run("env destroy lxd --yes");
    host.settle();
    assert_eq!(lab.instances().len(), 0);
}

#[test]
#[ignore = "needs root, for the LXD lab"]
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
#[ignore = "needs root, for the LXD lab"]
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
#[ignore = "needs root, for the LXD lab"]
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
#[ignore = "needs root, for the LXD lab"]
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
#[ignore = "needs root, for the LXD lab"]
fn a_file_on_a_volume_is_read_back_from_the_replacement() {
    let lab = LxdLab::up();
    let host = lab.host("");
    host.run("machine add --wait");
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
