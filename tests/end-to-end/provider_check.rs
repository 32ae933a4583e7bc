//! `hostler provider check`: the bundled providers pass it, and wrong ones are told why not.

use std::collections::BTreeSet;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::support::{
    Cloud, Ec2Lab, Host, LxdLab, Project, assert_has, eventually, items, output, refuse, text,
};

/// The scripted cloud shows every change at once, so this only bounds the wait for what never comes.
const ON_PROBE: &str = "-e acme --patience 1s";

fn check(host: &Host, arguments: &str) -> Value {
    let ran = host.command(&format!("provider check {arguments} --yes --json")).output().unwrap();
    let complaint = String::from_utf8_lossy(&ran.stderr);
    let report: Value = serde_json::from_slice(&ran.stdout).expect(&complaint);
    assert_eq!(ran.status.code(), Some(if report["ok"] == true { 0 } else { 1 }), "{complaint}");
    report
}

/// The usual run's report, with what `--only release` finds in the place of the rule that it skips.
fn check_with_release(host: &Host, arguments: &str) -> Value {
    let mut report = check(host, arguments);
    assert_has(detail(&report, "release"), "--only release");
    assert_eq!(report["unconfirmed"], Value::Null);
    let alone = check(host, &format!("{arguments} --only release"));
    assert_eq!(alone["ok"], true, "{alone:#}");
    let at = items(&report["findings"]).iter().position(|one| one["rule"] == "release").unwrap();
    report["findings"][at] = alone["findings"][at].clone();
    report["unconfirmed"] = alone["unconfirmed"].clone();
    report
}

fn rules(report: &Value, verdict: &str) -> Vec<String> {
    let with_verdict = items(&report["findings"]).iter().filter(|one| one["verdict"] == verdict);
    with_verdict.map(|one| text(&one["rule"])).collect()
}

fn detail(report: &Value, rule: &str) -> String {
    text(&items(&report["findings"]).iter().find(|one| one["rule"] == rule).unwrap()["detail"])
}

/// Every rule holds, and all but these were tried.
#[track_caller]
fn assert_passes(report: &Value, skipped: &[&str]) {
    assert_eq!(report["ok"], true, "{report:#}");
    assert_eq!(rules(report, "skipped"), skipped, "{report:#}");
}

const PORTS: [&str; 4] = ["ensure-group", "open-and-close", "change-groups", "delete-group"];

#[test]
fn the_dummy_passes() {
    let host = Host::new();
    host.configure(&Host::demo(
        "constraints = 'allocate-public-ip=true'\nsettings = { boot-delay = '200ms', list-lag = '100ms' }",
    ));
    // It makes no HTTP request, so it has no reply to lose.
    assert_passes(&check(&host, "-e demo"), &["lost-list", "lost-start", "lost-volume"]);
    let paged = check(&Host::new(), "dummy --only instances --instances 1100");
    assert_eq!(
        (&paged["ok"], detail(&paged, "list-every-page")),
        (&json!(true), "all, on 2 pages".into())
    );
}

#[test]
fn ec2_passes() {
    let lab = Ec2Lab::up();
    let host = lab.unstarted_host("constraints = 'allocate-public-ip=true'");
    assert_passes(&check_with_release(&host, "-e aws"), &["set-options", "read-only"]);
    assert_eq!((lab.live(), lab.groups()), Default::default());
    assert_eq!(lab.call("describe_volumes", &json!({}))["Volumes"], json!([]));
}

#[test]
#[ignore = "needs the OpenStack lab: make test-labs"]
fn openstack_passes() {
    let (project, host) = (Project::new(), Host::new());
    host.write("clouds.yaml", json!({"clouds": {"lab": {"auth": project.auth()}}}).to_string());
    host.configure(&Project::environment(""));
    assert_passes(
        &check_with_release(&host, "-e lab"),
        &["repeated-start", "set-options", "read-only"],
    );
    eventually("the released server went", || project.servers().is_empty());
    project.assert_empty();
}

#[test]
#[ignore = "needs root, for the LXD lab"]
fn lxd_passes() {
    let lab = LxdLab::up();
    lab.run("lxc profile create extra");
    let host = lab.unstarted_host();
    host.configure(&lab.environment(""));
    let report =
        check_with_release(&host, r#"-e lxd --live-options {"profiles":["default","extra"]}"#);
    assert_passes(&report, &[&PORTS[..], &["public-address"]].concat());
    // It stops nothing without the mark, and yet the released instance is gone.
    assert_eq!(report["unconfirmed"], Value::Null);
    assert_eq!((lab.instances(), lab.volumes()), Default::default());
}

/// It pages, knows one image, and gives public addresses.
fn good_cloud(features: &[&'static str]) -> Cloud {
    let cloud = Cloud::with(features);
    cloud.world().page_size = Some(2);
    cloud.on("image", |_, call| match call["image"] == "ubuntu@24.04" {
        true => Ok("image-1".into()),
        false => refuse("invalid", "no such image"),
    });
    cloud.on("assign", |world, call| {
        world.instances.get_mut(&text(&call["id"])).unwrap()["public"] = "203.0.113.9".into();
        Ok(Value::Null)
    });
    cloud
}

#[track_caller]
fn assert_empty(cloud: &Cloud) {
    let world = cloud.world();
    assert!(world.instances.is_empty() && world.volumes.is_empty(), "{:?}", world.instances);
}

#[test]
fn a_provider_from_a_file_passes_within_its_plan_and_beside_a_running_server() {
    let idempotent = ["idempotent-start", "idempotent-volumes"];
    for (features, skipped) in [(&[][..], &["repeated-start"][..]), (&idempotent, &[])] {
        let cloud = good_cloud(features);
        let host = cloud.host("");
        host.run("machine add -n 2 --wait");
        host.write("draft.wasm", cloud.provider());
        let report =
            check(&host, &format!(r#"draft.wasm {ON_PROBE} --live-options {{"profile":"b"}}"#));
        assert_passes(&report, &[skipped, &PORTS, &["release"]].concat());
        assert_eq!(detail(&report, "ensure-group"), "the provider does not export `firewall`");
        assert_eq!((cloud.calls("release"), &report["unconfirmed"]), (0, &Value::Null));
        assert_eq!((cloud.live(), host.count("running")), (host.instance_ids(), 2));

        let world = cloud.world();
        assert!(world.volumes.is_empty());
        assert!(world.launched as u64 - 2 <= report["plan"]["instances"].as_u64().unwrap());
        assert!(world.volumes_created as u64 <= report["plan"]["volumes"].as_u64().unwrap());
        assert!(world.calls.iter().any(|(_, call)| call["options"]["profile"] == "b"));
    }
}

#[test]
fn it_says_what_it_will_create_and_asks_first() {
    let cloud = good_cloud(&[]);
    let host = cloud.unstarted_host("");
    let refusal = host.fails("provider check -e acme --only instances,volumes");
    assert_has(&refusal, "create up to 3 instances (small, image-1, in a), 5 volumes of 1G");
    assert_has(&refusal, "add --yes");
    let read_only = host.run("provider check -e acme --only account");
    assert_has(&read_only, "ok    image            ubuntu@24.04 is image-1");
    assert_has(&read_only, "skip  start            not chosen");
    let called: BTreeSet<_> = cloud.world().calls.iter().map(|(name, _)| name.clone()).collect();
    assert_eq!(Vec::from_iter(called), ["identify", "image", "list", "list-volumes", "zones"]);
    assert!(!host.path("hostler.db").exists());
}

#[test]
fn bad_input_is_refused_before_any_call() {
    let cloud = Cloud::new();
    let host = cloud.unstarted_host("");
    for (arguments, cause) in [
        ("probe", "calls a cloud, so name an environment with -e"),
        ("", "--environment"),
        ("-e acne", "did you mean `acme`?"),
        ("prob -e acme", "did you mean `probe`?"),
        ("dummy -e acme", "this provider calls no endpoint `api`"),
        ("-e acme --only volume", "volumes"),
        ("-e acme --instances 1", "--instances"),
        ("-e acme --volume-options []", "not a JSON object"),
        (r#"-e acme --live-options {"profil":"b"}"#, "--live-options: unknown key `profil`"),
    ] {
        assert_has(host.fails(&format!("provider check {arguments} --yes")), cause);
    }
    assert_eq!(cloud.world().calls, []);
}

/// Checks the provider of a cloud that `spoil` has scripted, and requires just these rules to fail.
#[track_caller]
fn breaks(broken: &[&str], spoil: impl FnOnce(&Cloud)) -> (Cloud, Value) {
    let cloud = good_cloud(&[]);
    spoil(&cloud);
    let report = check(&cloud.unstarted_host(""), ON_PROBE);
    assert_eq!(rules(&report, "failed"), broken, "{report:#}");
    (cloud, report)
}

/// Lists as if the call had lacked this argument.
fn ignore_in_lists(cloud: &Cloud, argument: &'static str) {
    cloud.on("list", move |world, call| {
        let mut call = call.clone();
        call.as_object_mut().unwrap().remove(argument);
        if argument == "mark" {
            call["mark"] =
                world.instances.values().next().map_or(Value::Null, |one| one["mark"].clone());
        }
        world.list(&call)
    });
}

#[test]
fn a_provider_that_ignores_the_nonce_fails() {
    let (cloud, report) = breaks(&["list-by-nonce"], |cloud| ignore_in_lists(cloud, "nonce"));
    assert_has(detail(&report, "list-by-nonce"), "an instance of another launch");
    assert_empty(&cloud);
}

#[test]
fn instances_without_their_nonce_are_named_and_not_stopped_on_a_guess() {
    let (cloud, report) = breaks(&["start", "no-leaks"], |cloud| {
        cloud.on("start", |world, launch| {
            let mut launch = launch.clone();
            launch["nonce"] = "".into();
            world.start(&launch)
        });
    });
    let left: BTreeSet<_> = items(&report["left"]).iter().map(|one| text(&one["id"])).collect();
    assert_eq!((left.len(), left), (2, cloud.live()));
}

#[test]
fn a_provider_that_lists_foreign_instances_fails_and_they_are_not_touched() {
    let (cloud, report) = breaks(&["fresh-mark"], |cloud| {
        cloud.world().start(&json!({"count": 1, "mark": "theirs", "nonce": "theirs"})).unwrap();
        ignore_in_lists(cloud, "mark");
    });
    assert_has(detail(&report, "fresh-mark"), "lists the instance i-000");
    assert_eq!((cloud.launched(), cloud.calls("stop"), cloud.calls("sweep")), (1, 0, 0));

    let (in_empty_account, _) = breaks(&["own-mark-only"], |cloud| ignore_in_lists(cloud, "mark"));
    assert_empty(&in_empty_account);
    assert_eq!(in_empty_account.calls("sweep"), 0);
}

#[test]
fn a_provider_that_loses_a_page_fails() {
    let (cloud, report) = breaks(&["list-every-page"], |cloud| {
        cloud.on("list", |world, call| Ok(json!({"instances": world.list(call)?["instances"]})));
    });
    assert_has(detail(&report, "list-every-page"), "the list has 2 of 3, and lacks i-002");
    assert_empty(&cloud);
}

#[test]
fn a_provider_that_calls_a_lost_reply_definite_fails_and_the_rule_is_spelt_out() {
    let cloud = good_cloud(&[]);
    let host = cloud.unstarted_host("settings = { on-lost-reply = 'deny' }");
    let ran = host.command(&format!("provider check {ON_PROBE} --yes")).output().unwrap();
    let printed = String::from_utf8(ran.stdout).unwrap();
    assert_has(
        &printed,
        "FAIL  lost-start       a reply was lost, the cloud made i-003, and the provider said `not-ready`",
    );
    assert_has(
        &printed,
        "The rule: Every error kind but `uncertain` promises that the call left nothing new in the cloud, and a start",
    );
    assert_has(String::from_utf8_lossy(&ran.stderr), "2 rules failed: lost-start, lost-volume");
    assert_eq!(ran.status.code(), Some(1));
    assert_empty(&cloud);
}

#[test]
fn a_provider_that_resends_or_makes_up_a_lost_reply_fails() {
    for (habit, broken) in
        [("resend", &["lost-start", "lost-volume"][..]), ("empty", &["lost-list", "lost-start"])]
    {
        let cloud = good_cloud(&[]);
        let host = cloud.unstarted_host(&format!("settings = {{ on-lost-reply = '{habit}' }}"));
        assert_eq!(rules(&check(&host, ON_PROBE), "failed"), broken);
        assert_empty(&cloud);
    }
}

#[test]
fn a_creation_that_shows_late_is_waited_for_and_removed() {
    let cloud = good_cloud(&[]);
    let host = cloud.unstarted_host("");
    cloud.world().hide_new = true;
    cloud
        .on("start", |world, launch| world.start(launch).and(refuse("uncertain", "gateway error")));
    let child = begin_check(&host);
    eventually("it was started", || cloud.launched() > 0);
    cloud.await_calls("list", 2);
    cloud.world().hidden.clear();
    assert_eq!(rules(&failed_report(child), "failed"), ["start"]);
    assert_empty(&cloud);
}

#[test]
fn a_false_claim_of_idempotence_fails() {
    let cloud = good_cloud(&["idempotent-start"]);
    let host = cloud.unstarted_host("");
    cloud.world().features.clear();
    assert_eq!(rules(&check(&host, ON_PROBE), "failed"), ["repeated-start"]);
    assert_empty(&cloud);
}

#[test]
fn a_provider_that_loses_a_volume_fails() {
    let (cloud, _) = breaks(&["volume-outlives"], |cloud| {
        cloud.on("stop", |world, call| {
            let goes = |to: &Value| items(&call["ids"]).contains(&to["instance"]);
            world.volumes.retain(|_, volume| !items(&volume["attachments"]).iter().any(goes));
            world.stop(call)
        });
    });
    assert_empty(&cloud);
}

fn check_release(cloud: &Cloud) -> Value {
    check(&cloud.unstarted_host(""), &format!("{ON_PROBE} --only release"))
}

#[test]
fn a_released_instance_is_stopped_and_named_as_unconfirmed() {
    let cloud = good_cloud(&[]);
    let report = check_release(&cloud);
    assert_eq!((&report["ok"], &report["unconfirmed"]), (&json!(true), &json!("i-001")));
    assert_eq!((cloud.launched(), &report["plan"]["instances"]), (2, &json!(2)));
    assert_empty(&cloud);
}

#[test]
fn a_provider_that_keeps_the_mark_fails() {
    let cloud = good_cloud(&[]);
    cloud.on("release", |_, _| Ok(json!([])));
    assert_eq!(rules(&check_release(&cloud), "failed"), ["release"]);
    assert_empty(&cloud);
}

#[test]
fn a_released_instance_whose_stop_failed_is_left_whatever_later_stops_answer() {
    let cloud = good_cloud(&[]);
    cloud.on("stop", |world, call| {
        match world.stopped.is_empty() && call["ids"] == json!(["i-001"]) {
            true => refuse("unauthorized", "policy wants the mark"),
            false => world.stop(&json!({"ids": ["i-000"]})),
        }
    });
    let report = check_release(&cloud);
    assert_eq!(rules(&report, "failed"), ["no-leaks"]);
    assert_eq!(cloud.live(), ["i-001".into()].into());
    assert_eq!((&report["left"][0]["id"], &report["unconfirmed"]), (&json!("i-001"), &Value::Null));
    assert_has(&report["left"][0]["why"], "policy wants the mark");
}

#[test]
fn what_cannot_be_removed_is_named() {
    let cloud = good_cloud(&[]);
    cloud.on("stop", |_, _| refuse("unauthorized", "policy forbids it"));
    cloud.on("sweep", |_, _| {
        Ok(json!([{"id": "address-7", "kind": "invalid", "message": "locked"}]))
    });
    let complaint = cloud.unstarted_host("").fails(&format!("provider check {ON_PROBE} --yes"));
    assert_has(&complaint, "2 rules failed: stop, no-leaks");
    assert_has(&complaint, "by-product address-7: `invalid`: locked");
    assert_eq!(cloud.live().len(), 3);
    for id in cloud.live() {
        assert_has(
            &complaint,
            &format!("instance {id}: removing it failed with `unauthorized`: policy"),
        );
    }
}

fn begin_check(host: &Host) -> Child {
    let log = std::fs::File::create(host.path("log")).unwrap();
    let mut command = host.command("provider check -e acme --yes --json");
    command.stdout(Stdio::piped()).stderr(log).spawn().unwrap()
}

fn send(signal: &str, child: &Child) {
    output(Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]));
}

fn failed_report(child: Child) -> Value {
    let ended = child.wait_with_output().unwrap();
    assert_eq!(ended.status.code(), Some(1));
    serde_json::from_slice(&ended.stdout).unwrap()
}

#[test]
fn an_interruption_during_a_start_cleans_up() {
    let cloud = good_cloud(&[]);
    let host = cloud.unstarted_host("");
    cloud.hold("start");
    let child = begin_check(&host);
    eventually("instances were started", || cloud.launched() > 0);
    send("INT", &child);
    eventually("it heard", || host.log().contains("cleaning up"));
    cloud.behave("start");
    let report = failed_report(child);
    assert_eq!(detail(&report, "stop"), "the check was interrupted");
    assert_eq!((&report["ok"], &report["left"]), (&json!(false), &json!([])));
    assert_empty(&cloud);
}

#[test]
fn a_closed_terminal_cleans_up() {
    let cloud = good_cloud(&[]);
    let host = cloud.unstarted_host("");
    cloud.world().newborn = json!({"state": "starting"});
    let child = begin_check(&host);
    eventually("all were started", || cloud.launched() == 3);
    send("HUP", &child);
    assert_eq!(failed_report(child)["interrupted"], true);
    assert_empty(&cloud);
}

#[test]
fn a_second_interruption_ends_it_and_names_what_remains() {
    let cloud = good_cloud(&[]);
    let host = cloud.unstarted_host("");
    cloud.world().newborn = json!({"state": "starting"});
    cloud.on("stop", |_, _| refuse("not-ready", "not now"));
    let child = begin_check(&host);
    eventually("all were started", || cloud.launched() == 3);
    send("INT", &child);
    eventually("it tried to clean up", || cloud.calls("stop") > 0);
    send("INT", &child);
    let report = failed_report(child);
    assert_eq!(
        BTreeSet::from_iter(items(&report["left"]).iter().map(|one| text(&one["id"]))),
        cloud.live()
    );
}
