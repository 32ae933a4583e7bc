//! Containers on machines, and the changing of options. Outside the lab, no made-up address
//! is within the `container-networks`, so none is dialled.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::check_in::{post, secret, user_data};
use crate::support::{Cloud, Host, LxdLab, assert_has, eventually, output, refuse, text};

const NETWORKS: &str = "container-networks = ['127.77.0.0/16']\ndetach-timeout = '1s'";

/// Machine 0 runs, is set up for containers, and has yet to check in.
fn with_a_host(cloud: &Cloud) -> Host {
    let host = cloud.host(NETWORKS);
    host.publish(&cloud.environment(NETWORKS));
    host.run("machine add --name big --containers --wait");
    host
}

fn check_in(cloud: &Cloud, host: &Host, types: &[&str]) {
    let report = json!({"container_types": types, "container_certificate": "PEM"});
    let body = json!({"instance_id": "i-000", "report": report});
    assert_eq!(post(host, "agent/check-in", &secret(cloud, "i-000"), &body).0, 200);
}

#[test]
fn a_hosts_user_data_has_the_certificate_and_not_its_key() {
    let cloud = Cloud::new();
    let host = with_a_host(&cloud);
    let identity = std::fs::read_to_string(host.path("containers.pem")).unwrap();
    let (certificate, key) = identity.split_once("-----BEGIN PRIVATE KEY-----\n").unwrap();
    assert_has(user_data(&cloud, "i-000"), certificate);
    assert!(!user_data(&cloud, "i-000").contains(key.lines().next().unwrap()));
    host.run("machine add --wait");
    assert!(!user_data(&cloud, "i-001").contains("lxc"));
    assert_has(host.fails("machine add --on 1"), "was not set up for containers");
}

#[test]
fn a_container_waits_for_its_host_and_is_refused_where_that_supports_none() {
    let cloud = Cloud::new();
    let host = with_a_host(&cloud);
    assert_has(host.run("machine add --on big -n 2"), "0/lxd/0-0/lxd/1");
    host.until_message("0/lxd/0", "waiting for machine 0 to check in");
    assert_has(host.run("machine add"), "machine 1");
    let status = host.run("status");
    let ids: Vec<_> = status
        .lines()
        .skip_while(|line| !line.starts_with("ID"))
        .map(|line| line.split("  ").next().unwrap())
        .collect();
    assert_eq!(ids, ["ID", "0", "└ 0/lxd/0", "└ 0/lxd/1", "1"]);

    check_in(&cloud, &host, &[]);
    assert_has(host.fails("wait"), "machine 0 supports no containers");
    assert_eq!(host.machine("0/LXD/1")["status"], "error");
    assert_has(host.fails("machine add --on 0"), "supports no containers");
    host.run("machine remove 0/lxd/0-0/lxd/1");
    host.run("machine remove 0 --wait");
    host.settle();
}

#[test]
fn a_host_outside_the_operators_networks_is_not_called() {
    let cloud = Cloud::new();
    let host = with_a_host(&cloud);
    check_in(&cloud, &host, &["lxd"]);
    host.run("machine add --on 0");
    host.until_message(
        "0/lxd/0",
        "no address of machine 0 [192.0.2.1] is within `container-networks`",
    );

    host.publish(&cloud.environment(""));
    assert_has(&host.json("status")["config_error"], "machine 0 still has containers");
}

#[test]
fn a_machine_with_containers_goes_only_by_force() {
    let cloud = Cloud::new();
    let mut host = with_a_host(&cloud);
    host.run("machine add --on 0");
    for line in ["machine remove 0", "machine replace 0"] {
        assert_has(host.fails(line), "machine 0 has 1 container");
    }
    host.run("volume create data --size 1G --machine 0/lxd/0");
    assert_has(host.fails("machine remove 0 --force"), "holds 1 volume");
    assert_has(host.fails("env destroy acme"), "2 machines, and 1 volume with all their data");
    host.run("env check");
    host.run("volume remove data --yes");

    host.run("machine remove 0 --force");
    host.crash_and_restart();
    host.settle();
    eventually("nothing was left", || host.machines().is_empty());
    assert_eq!(
        (cloud.stopped(), host.json("env list").as_array().unwrap().len()),
        (vec!["i-000".into()], 1)
    );
}

#[test]
fn containers_are_refused_where_they_cannot_work() {
    let host = Host::dummy("");
    assert_has(host.fails("machine add --containers"), "container-networks");
    host.configure(&Host::demo(NETWORKS));
    assert_has(host.fails("machine add --containers"), "public-url");
    host.publish(&Host::demo(NETWORKS));
    assert_has(host.fails("machine add --containers --ttl 1h"), "would end its containers");
    host.run("machine add --containers");
    host.run("machine add --on 0");
    assert_has(host.fails("machine add --on 0/lxd/0"), "cannot hold others");
    assert_has(host.fails("machine add -e 0/lxd"), "--on 0");
    assert_has(host.fails("machine add --on 0 --option colour=red"), "unknown key `colour`");
    host.run("env destroy demo --yes");
    eventually("nothing was left", || host.machines().is_empty());
}

#[test]
fn a_machine_checks_in_under_the_id_that_cloud_init_has() {
    let cloud = Cloud::new();
    cloud.world().newborn["cloud_init_id"] = "other-name".into();
    let host = with_a_host(&cloud);
    let check_in =
        |id| post(&host, "agent/check-in", &secret(&cloud, "i-000"), &json!({"instance_id": id})).0;
    assert_eq!([check_in("unknown"), check_in("other-name")], [401, 200]);
}

#[test]
fn options_change_on_a_live_instance_and_a_refusal_shows_in_status() {
    let host = Host::dummy("");
    host.run("machine add --name web --option colour=red --wait");
    host.run("machine set web --option colour=blue --wait");
    assert_has(
        host.fails("machine set web --option address=127.0.0.9 --wait"),
        "cannot change its options",
    );
    assert_has(host.run("status"), "cannot change its options");
    assert_has(host.fails("machine set web --option color=blue"), "did you mean `colour`");
    host.run("machine replace web --wait");
    assert_eq!(host.machine("web")["options"], json!({"colour": "blue"}));
    host.run("machine set web --unset colour --wait");
    assert_eq!(host.machine("web")["options"], json!({}));
}

#[test]
fn a_change_of_options_outlasts_failures_and_a_restart() {
    let cloud = Cloud::new();
    let mut host = cloud.host("");
    host.run("machine add --wait");
    cloud.on("set-options", |_, _| refuse("not-ready", "busy"));
    host.run("machine set 0 --option profile=blue");
    host.until_message("0", "cannot change its options: busy");
    host.crash_and_restart();
    cloud.behave("set-options");
    host.settle();
    assert_has(&cloud.world().instances["i-000"]["options"], "blue");
}

/// A dummy machine at the lab's address stands for the host, and its user data runs in the lab.
#[test]
#[ignore = "needs the LXD lab: make test-labs"]
fn a_container_runs_on_a_real_lxd_takes_a_profile_and_goes_before_its_host() {
    let lab = LxdLab::up().with_debian();
    lab.run("lxc profile create extra");
    let host = lab.public_host(&Host::demo(
        "settings.log-user-data = true\ncontainer-networks = ['127.0.0.1']\ncontainers.image = 'debian'",
    ));
    host.run("machine add --containers --option address=127.0.0.1 --wait");
    host.run("machine add --on 0");
    host.until_message("0/lxd/0", "waiting for machine 0 to check in");

    for folder in ["var/lib/cloud/data", "usr/local/bin"] {
        std::fs::create_dir_all(host.path(folder)).unwrap();
    }
    host.write("var/lib/cloud/data/instance-id", text(&host.machine("0")["instance_id"]));
    let log = host.log();
    let lines = log
        .lines()
        .filter_map(|line| line.split_once("user data|")?.1.rsplit_once(" environment="));
    let data: String = lines.map(|(line, _)| format!("{line}\n")).collect();
    let parts = data.split("Content-Type: text/x-shellscript").skip(1);
    let scripts = parts.map(|part| &part[part.find("#!").unwrap()..part.rfind("\n--").unwrap()]);
    for (program, script) in ["sh", "python3"].into_iter().zip(scripts) {
        let root = host.path("").display().to_string();
        lab.run(&format!(
            "env HOSTLER_AGENT_ROOT={root} {program} {}",
            host.write("script", script)
        ));
    }

    host.run("wait --ready --timeout 3m");
    let container = host.machine("0/lxd/0");
    assert_eq!(
        (&container["host"], &container["agent"]["state"]),
        (&json!("0"), &json!("started"))
    );
    assert_eq!(lab.instances()[0]["name"], container["instance_id"]);
    host.run(r#"machine set 0/lxd/0 --option profiles=["default","extra"] --wait"#);
    assert_eq!(lab.instances()[0]["profiles"], json!(["default", "extra"]));
    host.fails(r#"machine set 0/lxd/0 --option profiles=["default","absent"] --wait"#);
    assert_has(host.run("status"), "cannot change its options");
    let ssh = host.write("ssh", "#!/bin/sh\necho \"$@\"");
    std::fs::set_permissions(ssh, Permissions::from_mode(0o755)).unwrap();
    let mut login = host.command("machine ssh --force --host-user ops 0/lxd/0");
    let words = output(login.env("PATH", format!("{}:/usr/bin", host.path("").display())));
    assert_has(&words, "-oProxyCommand=ssh -W '[%h]:%p'");
    assert_has(&words, "-l ops -- 127.0.0.1");

    host.run("env pause demo");
    assert_has(host.fails("machine remove 0/lxd/0 --wait"), "0/lxd is paused");
    assert_eq!(lab.instances().len(), 1);
    host.run("env resume demo");
    host.settle();
    assert_eq!(lab.instances().len(), 0);

    assert_has(host.run("machine add --on 0 --image busybox --wait"), "0/lxd/1");
    host.run("machine remove 0 --force --wait");
    assert_eq!((lab.instances().len(), host.machines().len()), (0, 0));
}
