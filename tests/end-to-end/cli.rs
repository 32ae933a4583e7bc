//! Everyday use, on the dummy.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{Host, assert_has, eventually, items, text};

#[test]
fn the_demo_needs_no_set_up_and_leaves_nothing() {
    let mut host = Host::new();
    std::fs::create_dir(host.path("scratch")).unwrap();
    host.variables.insert("TMPDIR".into(), host.path("scratch").display().to_string());
    let printed = host.run("demo");
    assert_eq!(printed.matches(".dummy.invalid").count(), 3, "{printed}");
    assert_has(&printed, "Destroyed");
    assert_eq!(host.path("scratch").read_dir().unwrap().count(), 0);
}

#[test]
fn init_writes_a_file_that_serves_and_never_overwrites_one() {
    let mut host = Host::new();
    host.run("init");
    let written = std::fs::read_to_string(host.path("hostler.toml")).unwrap();
    host.write("hostler.toml", written.replace(":7878", ":0"));
    assert_has(host.run("init"), "exists already");
    host.start();
    host.run("machine add --wait");
    for private in ["client.toml", "hostler.db"] {
        assert_eq!(host.path(private).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn a_machine_gets_the_cheapest_fit_and_survives_a_restart() {
    let mut host = Host::dummy("");
    host.run("machine add -n 6 --constraints 'cores=2 mem=4G' --wait");
    let machines = host.machines();
    assert_eq!(machines[0]["instance_type"], "medium");
    let hardware =
        json!({"arch": "amd64", "cores": 2, "memory_mib": 4096, "root_disk_mib": null, "gpus": 0});
    assert_eq!(machines[0]["hardware"], hardware);
    assert_eq!(host.run("machine dns-name 0").trim(), machines[0]["dns_name"]);
    assert_eq!(Vec::from_iter(host.zones().into_values()), [2, 2, 2]);

    assert!(host.terminate().success());
    host.start();
    host.settle();
    assert_eq!(host.machines(), machines);
}

#[test]
fn ids_are_never_reused_and_a_name_is_added_once() {
    let host = Host::dummy("");
    host.run("machine add --name web --wait");
    assert_eq!(host.json("machine add --name WEB")["count"], 0);
    assert_eq!(host.machine("web")["id"], "0");
    host.run("machine remove web --wait");
    assert_eq!(host.json("machine add --name web")["machines"], "1");
    let history: Vec<_> =
        items(&host.json("events -m 0")).iter().map(|event| text(&event["kind"])).collect();
    assert_eq!(history, ["added", "launching", "running", "removing", "removed"]);
}

#[test]
fn bad_input_names_its_cause_and_changes_nothing() {
    let host = Host::dummy("");
    host.run("machine add --wait");
    let big = host.write("big", "#".repeat(70_000));
    let private = host.write("id", "-----BEGIN OPENSSH PRIVATE KEY-----\n");
    let before = host.json("events");
    for (line, cause) in [
        ("machine add --constraints cors=2", "did you mean `cores`?"),
        ("machine add --constraints mem=lots", "`lots` is not a size"),
        ("machine add --constraints cores=999", "no instance type"),
        ("machine add --zone zone-x", "no zone `zone-x`"),
        ("machine add -e dmeo", "did you mean `demo`?"),
        ("machine add -n 0", "from 1 to"),
        ("machine add -n 2 --name web", "a name is for one machine"),
        ("machine add --name 7up", "cannot name a machine"),
        ("machine add --option flavour=red", "unknown key `flavour`"),
        ("machine add --tag hostler:nonce=x", "reserved"),
        ("machine add --user-data-file nowhere", "cannot read nowhere"),
        (&format!("machine add --user-data-file {big}"), "70000 bytes"),
        (&format!("machine add --ssh-key {private}"), "private key"),
        ("machine remove 0 7", "no machine `7`"),
        ("machine retry 0", "nothing to retry"),
        ("env destroy demo", "add --yes"),
        ("orphan stop dummy-0-0", "not an orphan"),
        ("port open 0 99999", "not a port"),
    ] {
        assert_has(host.fails(line), cause);
    }
    assert_eq!(host.json("events"), before);
    assert_eq!(host.count("running"), 1);
}

#[test]
fn with_no_server_the_error_says_how_to_start_one() {
    let mut host = Host::new();
    assert_has(host.fails("status"), "hostler serve");
    host.configure("");
    host.start();
    assert_has(host.fails("serve"), "another server is running");
    assert!(host.terminate().success());
    assert_has(host.fails("status"), "hostler serve");
}

#[test]
fn a_refused_machine_waits_for_retry_while_others_carry_on() {
    let host = Host::dummy("");
    assert_has(host.fails("machine add --image plan9@4 --wait"), "no image `plan9@4`");
    host.run("machine add --wait");
    assert_eq!(host.machine("0")["status"], "error");
    assert_has(host.fails("wait"), "machine retry");
    assert_eq!(host.json("machine retry")["machines"], "0");
    host.run("machine remove 0");
    host.settle();
}

#[test]
fn a_large_fleet_is_summed_up_listed_whole_and_removed_only_when_confirmed() {
    let host = Host::dummy("max-machines = 10000");
    host.run("machine add -n 6500 --wait");
    let status = host.run("status");
    assert_has(&status, "6500 running");
    assert!(status.lines().count() < 10, "{status}");
    assert_eq!(host.instance_ids().len(), 6500);
    assert_eq!(items(&host.json("machine list --status running")).len(), 6500);
    assert_has(host.fails("machine remove 0-99"), "add --yes");
    host.run("machine remove 0-99 --yes --wait");
    assert_eq!(host.environment()["counts"], json!({"running": 6400}));
    host.run("env destroy demo --yes");
    assert_eq!(host.environment()["counts"], json!({}));
}

#[test]
fn a_paused_environment_changes_nothing_until_resumed() {
    let host = Host::dummy("");
    host.run("machine add --wait");
    host.run("env pause demo");
    host.run("machine remove 0");
    assert_has(host.fails("machine add --wait"), "hostler env resume demo");
    assert_eq!((host.count("removing"), host.count("pending")), (1, 1));
    host.run("env resume demo");
    host.settle();
    assert_eq!(host.environment()["counts"], json!({"running": 1}));
}

#[test]
fn seeded_faults_and_crashes_leave_exactly_what_was_asked_for() {
    let faults = "error-share = 0.15, drop-share = 0.15, throttle-share = 0.05, seed = 7";
    let mut host =
        Host::dummy(&format!("settings = {{ {faults}, list-lag = '500ms', quota = 60 }}"));
    for _ in 0..6 {
        host.run("machine add -n 10");
        host.crash_and_restart();
    }
    // The quota is exactly 60, so a single duplicate would leave a machine waiting.
    host.settle();
    assert_eq!((host.count("running"), host.instance_ids().len()), (60, 60));
    assert!(!host.run("events -n 5000").contains("stray"));
}

#[test]
fn env_check_says_which_part_is_wrong_and_starts_nothing() {
    let host = Host::dummy("");
    assert_has(host.run("env check"), "the cheapest fit is nano");
    assert_has(host.fails("env check demo --image nope"), "failed: image of demo");
    assert_has(host.fails("env check --constraints gpus=8"), "failed: constraints of demo");
    assert!(host.machines().is_empty());
}

#[test]
fn the_log_can_be_json() {
    let mut host = Host::new();
    host.configure(&Host::demo(""));
    host.start_with("serve --log-format json");
    host.run("machine add --wait");
    let running =
        |line: &str| serde_json::from_str::<serde_json::Value>(line).unwrap()["kind"] == "running";
    eventually("the event was logged", || host.log().lines().any(running));
}
