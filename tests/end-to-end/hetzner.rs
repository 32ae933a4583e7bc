//! The Hetzner example, against a stand-in for its API.

mod stand_in;

use std::path::PathBuf;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::authoring::build;
use crate::support::{Host, assert_has, eventually, text};
use stand_in::{OTHER_TOKEN, StandIn, TOKEN};

static COMPONENT: LazyLock<PathBuf> =
    LazyLock::new(|| build(&["--package=hostler-hetzner"], "hostler_hetzner.wasm"));

fn host(cloud: &StandIn, lines: &str) -> Host {
    let mut host = Host::new();
    host.run(&format!("provider install '{}' --name hetzner", COMPONENT.display()));
    host.write("token", TOKEN);
    host.configure(&format!(
        "[environments.eu]\nprovider = 'hetzner'\nendpoints = {{ api = '{}/v1' }}\n\
         credentials = {{ type = 'bearer', token-file = 'token' }}\n{lines}",
        cloud.server.url
    ));
    host.start();
    host
}

#[test]
fn it_passes_the_check() {
    let cloud = StandIn::start();
    let host = host(&cloud, "");
    assert_has(host.run("provider check -e eu --yes --patience 20s --instances 60"), "0 failed");
    let project = cloud.project();
    assert_eq!((project.servers.len(), project.firewalls.len()), (0, 0));
}

#[test]
fn machines_and_ports_come_and_go() {
    let cloud = StandIn::start();
    let host = host(&cloud, "settings = { ssh-keys = ['ops'] }");
    let gzip = b"\x1f\x8b\x08\xff\xfe";
    host.write("data.gz", gzip);
    host.run("machine add --name web-1 --tag team=ci --user-data-file data.gz --wait");
    host.run("machine add --constraints arch=arm64 --wait");
    let [first, second] = &cloud.project().created.clone()[..] else { panic!("not two servers") };
    // A cheaper type is deprecated.
    assert_eq!([&first["server_type"], &second["server_type"]], ["cx23", "cax11"]);
    assert_eq!((&first["labels"]["team"], &first["ssh_keys"]), (&json!("ci"), &json!(["ops"])));
    assert_eq!(BASE64_STANDARD.decode(text(&first["user_data"])).unwrap(), gzip);
    assert_has(&host.machine("0")["addresses"], "::1");

    let rules =
        || json!(cloud.project().firewalls.values().map(|one| &one["rules"]).collect::<Vec<_>>());
    host.run("port open 0 8000-8100/udp icmp --from 192.0.2.0/24");
    host.settle();
    assert_has(rules(), r#""8000-8100""#);
    host.run("port close 0 8000-8100/udp --from 192.0.2.0/24");
    eventually("the port closed", || !rules().to_string().contains("8000"));
    assert_has(rules(), "icmp");

    host.run("env destroy eu --yes");
    host.settle();
    let project = cloud.project();
    assert_eq!((project.servers.len(), project.firewalls.len()), (0, 0));
}

#[test]
fn hetzners_errors_lead_to_the_right_next_step() {
    let cloud = StandIn::start();
    let host = host(&cloud, "");
    {
        let mut project = cloud.project();
        (project.throttled, project.lost, project.server_limit) = (2, 1, Some(2));
        project.sold_out = vec!["fsn1", "hel1"];
    }
    host.run("machine add -n 2 --wait");
    assert_eq!(host.zones(), [("nbg1".into(), 2)].into());
    assert_eq!(cloud.project().created.len(), 2);
    host.run("machine add");
    host.until_message("2", "resource_limit_exceeded");
    assert_eq!(host.environment()["state"], "ready");
    host.run("machine add --tag 'not a label=x'");
    host.until_status("3", "error");
}

#[test]
fn a_token_for_another_project_ends_no_machine() {
    let cloud = StandIn::start();
    let mut host = host(&cloud, "audit-interval = '300ms'\nfirewall = 'none'");
    host.run("machine add --wait");
    host.write("token", OTHER_TOKEN);
    host.crash_and_restart();
    host.until_status("0", "missing");
    host.write("token", TOKEN);
    host.crash_and_restart();
    host.until_status("0", "running");
}

#[test]
fn deletions_between_pages_hide_no_server() {
    let cloud = StandIn::start();
    let mut host = host(&cloud, "audit-interval = '1h'\nfirewall = 'none'");
    host.run("machine add --wait");
    host.kill();
    {
        // Marked, and older than the machine's. Only a list can show them.
        let mut project = cloud.project();
        let mut orphan = project.servers.values().next().unwrap().clone();
        orphan["labels"]["hostler/nonce"] = "unknown".into();
        for id in 1..=120 {
            orphan["id"] = id.into();
            project.servers.insert(id, orphan.clone());
        }
        project.churn = 3;
    }
    host.start();
    let orphans = || host.json("orphan list").as_array().unwrap().len();
    eventually("the orphans were reported", || orphans() >= 117);
    let listed = host.json("orphan list").to_string();
    (4..=120).for_each(|id| assert_has(&listed, &format!("\"{id}\"")));
}
