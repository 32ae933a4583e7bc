//! The OpenStack provider, on a real OpenStack.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Host, Project, assert_has, eventually, items, text};

const PUBLIC: &str = "--constraints allocate-public-ip=true";

/// 30 machines, of which the last 6 have floating IPs and ports of their own.
fn ask_for_thirty(host: &Host) {
    host.run("port open -e lab icmp --from 192.0.2.0/24");
    host.run("machine add -n 24");
    host.run(&format!(
        "machine add -n 6 {PUBLIC} --port 443 --port '5000-5010/udp from 2001:db8::/32'"
    ));
}

fn ingress(groups: &[Value], port: &Value) -> BTreeSet<String> {
    let joined =
        groups.iter().filter(|group| items(&port["security_groups"]).contains(&group["id"]));
    assert_eq!(
        joined.clone().count(),
        items(&port["security_groups"]).len(),
        "it is in the default group"
    );
    let rules = joined
        .flat_map(|group| items(&group["security_group_rules"]))
        .filter(|rule| rule["direction"] == "ingress");
    let line = |rule: &Value| {
        format!(
            "{} {} {} {}",
            text(&rule["protocol"]),
            rule["port_range_min"],
            rule["port_range_max"],
            text(&rule["remote_ip_prefix"])
        )
    };
    rules.map(line).collect()
}

/// OpenStack's own API shows what was asked for and no more, and nothing after a destroy.
fn assert_thirty_then_none(project: &Project, host: &Host) {
    host.run("wait --timeout 20m");
    let (servers, ports, floating, groups) =
        (project.servers(), project.ports(), project.floating_ips(), project.groups());
    assert_eq!((servers.len(), ports.len(), floating.len(), groups.len()), (30, 30, 6, 2));
    assert_eq!(host.zones().keys().collect::<Vec<_>>(), ["az1", "az2"]);
    for (place, machine) in host.machines().iter().enumerate() {
        let server = servers.iter().find(|server| server["id"] == machine["instance_id"]).unwrap();
        assert_eq!(
            (&server["status"], &server["OS-EXT-AZ:availability_zone"]),
            (&json!("ACTIVE"), &machine["zone"])
        );
        let port = ports.iter().find(|port| port["device_id"] == server["id"]).unwrap();
        let public = floating.iter().find(|one| one["port_id"] == port["id"]);
        assert_eq!(public.is_some(), place >= 24);
        let address =
            public.map_or(&port["fixed_ips"][0]["ip_address"], |one| &one["floating_ip_address"]);
        assert_eq!((&machine["dns_name"], &machine["addresses"][0]["ip"]), (address, address));
        let own = ["tcp 443 443 0.0.0.0/0", "tcp 443 443 ::/0", "udp 5000 5010 2001:db8::/32"];
        let expected =
            own.into_iter().filter(|_| place >= 24).chain(["icmp null null 192.0.2.0/24"]);
        assert_eq!(ingress(&groups, port), expected.map(String::from).collect());
    }
    host.run("env destroy lab --yes");
    project.assert_empty();
}

#[test]
#[ignore = "needs the OpenStack lab: make test-labs"]
fn thirty_machines_come_up_as_asked_and_destroy_leaves_nothing() {
    let project = Project::new();
    let host = project.host("");
    ask_for_thirty(&host);
    assert_thirty_then_none(&project, &host);
}

#[test]
#[ignore = "needs the OpenStack lab: make test-labs"]
fn the_same_holds_with_short_tokens() {
    let project = Project::new();
    assert!(project.token_seconds() <= 60, "start the lab with LAB_TOKEN_SECONDS=60");
    let host = project.host("");
    ask_for_thirty(&host);
    assert_thirty_then_none(&project, &host);
    assert!(!host.run("events -n 5000").contains("suspended"));
}

#[test]
#[ignore = "needs the OpenStack lab: make test-labs"]
fn the_same_holds_with_the_host_killed_in_mid_launch() {
    let project = Project::new();
    // A launch that was committed and never sent is given up after this long.
    let mut host = project.host("missing-after = '30s'");
    ask_for_thirty(&host);
    for pause in [0, 700, 300, 2000] {
        eventually("a launch was under way", || host.count("starting") > 0);
        std::thread::sleep(std::time::Duration::from_millis(pause));
        host.crash_and_restart();
    }
    assert_thirty_then_none(&project, &host);
    assert!(!host.log().contains("serves no machine"), "a duplicate was made");
}

#[test]
#[ignore = "needs the OpenStack lab: make test-labs"]
fn beyond_the_quota_the_rest_wait_with_novas_words_and_start_when_it_is_raised() {
    let project = Project::new();
    project.set_quota("nova", &json!({"instances": 20}));
    let host = project.host("");
    ask_for_thirty(&host);
    let told = |machine: &&Value| {
        machine["status"] == "pending" && machine["message"].to_string().contains("Quota exceeded")
    };
    eventually("20 ran and 10 were told why", || {
        host.count("running") == 20 && host.machines().iter().filter(told).count() == 10
    });
    assert_eq!((project.servers().len(), project.ports().len()), (20, 20));
    project.set_quota("nova", &json!({"instances": 30}));
    assert_thirty_then_none(&project, &host);
}

#[test]
#[ignore = "needs the OpenStack lab: make test-labs"]
fn a_server_in_error_is_reported_deleted_and_tried_elsewhere() {
    let project = Project::new();
    let host = project.host("");
    host.run("machine add --constraints instance-type=unschedulable");
    host.until_message("0", "no allowed zone has capacity for unschedulable: No valid host");
    let history = host.run("events");
    for part in
        ["unschedulable in az1", "unschedulable in az2", "died before it ran: No valid host"]
    {
        assert_has(&history, part);
    }
    assert_eq!([project.servers(), project.ports()].concat(), Vec::<Value>::new());
    host.run("env destroy lab --yes");
    project.assert_empty();
}

#[test]
#[ignore = "needs the OpenStack lab: make test-labs"]
fn a_flavor_with_no_disk_boots_from_a_volume_that_goes_with_the_machine() {
    let project = Project::new();
    let name = format!("diskless-{}", &project.id[..8]);
    let flavor = json!({"flavor": {"name": name, "vcpus": 1, "ram": 1024, "disk": 0, "os-flavor-access:is_public": false}});
    let flavor = text(&Project::admin("POST", "nova", "/flavors", &flavor)["flavor"]["id"]);
    Project::admin(
        "POST",
        "nova",
        &format!("/flavors/{flavor}/action"),
        &json!({"addTenantAccess": {"tenant": project.id}}),
    );
    let host = project.host("");
    host.run("machine add --image ubuntu-22.04 --constraints root-disk=30G --tag team=lab --wait");
    let (server, volumes) = (&project.servers()[0], project.volumes());
    assert_eq!(
        (&server["flavor"]["original_name"], &server["metadata"]),
        (&json!(name), &json!({"team": "lab"}))
    );
    assert_eq!((volumes.len(), &volumes[0]["size"]), (1, &json!(30)));
    host.run("env destroy lab --yes");
    project.assert_empty();
}

#[test]
#[ignore = "needs the OpenStack lab: make test-labs"]
fn a_floating_ip_is_held_once_and_goes_with_a_server_that_was_deleted_by_hand() {
    let project = Project::new();
    let public = &project.list("neutron", "/networks?name=public", "networks")[0]["id"];
    let theirs = project.call(
        "POST",
        "neutron",
        "/floatingips",
        &json!({"floatingip": {"floating_network_id": public}}),
    );
    project.set_quota("neutron", &json!({"floatingip": 1}));
    let host = project.host("audit-interval = '2s'");
    host.run(&format!("machine add {PUBLIC}"));
    host.until_message("0", "cannot give it a public address: OverQuota");
    eventually("it failed 20 times", || {
        host.run("env resume lab");
        host.log().matches("OverQuota").count() >= 20
    });
    project.set_quota("neutron", &json!({"floatingip": 9}));
    host.settle();
    assert_eq!(project.floating_ips().len(), 2);

    project.call(
        "DELETE",
        "nova",
        &format!("/servers/{}", text(&host.machine("0")["instance_id"])),
        &Value::Null,
    );
    host.until_message("0", "was terminated");
    eventually("ours was swept", || project.floating_ips().len() == 1);
    assert_eq!(project.floating_ips()[0]["id"], theirs["floatingip"]["id"]);
    host.run("env destroy lab --yes");
}

#[test]
#[ignore = "needs the OpenStack lab: make test-labs"]
fn ports_change_on_a_live_server_drift_is_repaired_and_other_groups_stay() {
    let project = Project::new();
    let theirs = project.call(
        "POST",
        "neutron",
        "/security-groups",
        &json!({"security_group": {"name": "vpn"}}),
    );
    let host = project.host("audit-interval = '2s'\noptions = { security-groups = ['vpn'] }");
    host.run("machine add --wait");
    host.run("port open 0 22 --from 10.0.0.0/8 --wait");
    let open = || ingress(&project.groups(), &project.ports()[0]);
    assert_eq!(Vec::from_iter(open()), ["tcp 22 22 10.0.0.0/8"]);

    let ours = project
        .groups()
        .into_iter()
        .find(|group| text(&group["name"]).ends_with("-environment"))
        .unwrap();
    let rule = json!({"security_group_id": ours["id"], "direction": "ingress", "protocol": "udp", "remote_ip_prefix": "10.1.0.0/16"});
    project.call("POST", "neutron", "/security-group-rules", &json!({"security_group_rule": rule}));
    eventually("the foreign rule was closed", || open().len() == 1);
    host.run("port close 0 22 --wait");
    assert_eq!((open().len(), project.groups().len()), (0, 2));
    assert_has(&project.ports()[0]["security_groups"], &text(&theirs["security_group"]["id"]));
    host.run("env destroy lab --yes");
    assert_eq!(project.groups().len(), 1);
}

#[test]
#[ignore = "needs the OpenStack lab: make test-labs"]
fn env_check_names_what_is_wrong_and_an_ambiguous_network_lists_the_choices() {
    let project = Project::new();
    project.add_network("second", "10.88.0.0/24");
    let host = project.host("");
    assert_has(host.fails("env check"), "failed: network of lab");
    eventually("status said why", || {
        host.run("status").contains("set `settings.network` to one of")
    });
    assert_has(host.run("status"), &project.network);

    host.configure(&Project::environment("settings = { network = 'second' }"));
    let image = text(&project.list("glance", "/images?name=ubuntu-22.04", "images")[0]["id"]);
    for name in ["ubuntu@22.04", "ubuntu-22.04", &image] {
        assert_has(host.run(&format!("env check --image {name}")), &format!("is {image}"));
    }
    assert_has(host.fails("env check --image debian@13"), "failed: image of lab");
    assert_has(host.fails("env check --constraints mem=1T"), "failed: constraints of lab");
    project.assert_empty();
}

#[test]
#[ignore = "needs the OpenStack lab: make test-labs"]
fn keystone_takes_variables_an_application_credential_and_a_secure_file() {
    let project = Project::new();
    let auth = project.auth();
    let check = |files: &[(&str, Value)], variables: &[(&str, &Value)]| {
        let mut host = Host::new();
        files.iter().for_each(|(name, cloud)| {
            _ = host.write(name, json!({"clouds": {"mine": cloud}}).to_string())
        });
        host.variables
            .extend(variables.iter().map(|(name, value)| ((*name).to_owned(), text(value))));
        host.configure(&Project::environment("").replace(", cloud = 'lab'", ""));
        host.start();
        String::from_utf8(host.command("env check").output().unwrap().stdout).unwrap()
    };
    let reached = format!("they reach {}/RegionOne", project.id);
    let mut variables = [
        ("OS_AUTH_URL", &auth["auth_url"]),
        ("OS_USERNAME", &auth["username"]),
        ("OS_PROJECT_NAME", &auth["project_name"]),
        ("OS_PASSWORD", &auth["password"]),
    ];
    assert_has(check(&[], &variables), &reached);
    let wrong = json!("not-the-password");
    variables[3].1 = &wrong;
    assert_has(check(&[], &variables), "credentials  FAILED  Keystone refused the login");

    let path = format!("/users/{}/application_credentials", project.user);
    let made = &project.call(
        "POST",
        "keystone",
        &path,
        &json!({"application_credential": {"name": "ci"}}),
    )["application_credential"];
    let bare = text(&auth["auth_url"]).replace("/v3", "");
    let cloud = json!({"auth_type": "v3applicationcredential", "interface": "internal", "auth": {"auth_url": bare, "application_credential_id": made["id"]}});
    let secret = json!({"auth": {"application_credential_secret": made["secret"]}});
    assert_has(check(&[("clouds.yaml", cloud), ("secure.yaml", secret)], &[]), &reached);
}
