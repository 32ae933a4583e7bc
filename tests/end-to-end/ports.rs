//! Ports, with the cloud's own API as the judge.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Cloud, Ec2Lab, Host, assert_has, eventually, items, refuse, text};

/// Every way in to an instance, such as `tcp 80 80 0.0.0.0/0`.
fn open(lab: &Ec2Lab, host: &Host, machine: &str) -> BTreeSet<String> {
    let instance = lab.instance(&host.machine(machine)["instance_id"]);
    let ids: Vec<_> =
        items(&instance["SecurityGroups"]).iter().map(|group| &group["GroupId"]).collect();
    let groups = lab.call("describe_security_groups", &json!({"GroupIds": ids}));
    let mut open = BTreeSet::new();
    for rule in
        items(&groups["SecurityGroups"]).iter().flat_map(|group| items(&group["IpPermissions"]))
    {
        for (list, key) in
            [("IpRanges", "CidrIp"), ("Ipv6Ranges", "CidrIpv6"), ("UserIdGroupPairs", "GroupId")]
        {
            let head =
                format!("{} {} {}", text(&rule["IpProtocol"]), rule["FromPort"], rule["ToPort"]);
            open.extend(
                items(&rule[list]).iter().map(|source| format!("{head} {}", text(&source[key]))),
            );
        }
    }
    open
}

fn set<const N: usize>(rules: [&str; N]) -> BTreeSet<String> {
    rules.map(String::from).into()
}

fn writes(lab: &Ec2Lab) -> Vec<String> {
    let calls = lab.stats()["calls"].as_object().unwrap().clone();
    calls
        .into_iter()
        .map(|(action, _)| action)
        .filter(|action| !action.starts_with("Describe"))
        .collect()
}

#[test]
fn nothing_is_open_until_asked_and_machines_share_groups_by_rule_set() {
    let lab = Ec2Lab::up();
    let theirs = lab
        .call("create_security_group", &json!({"GroupName": "vpn", "Description": "-"}))["GroupId"]
        .clone();
    let host = lab.host("options = { security-groups = ['vpn'] }");
    host.run("machine add -n 2 --wait");
    host.run("machine add --port '22 from 203.0.113.0/24' --wait");
    assert_eq!(open(&lab, &host, "0"), set([]));

    host.run("port open -e aws icmp");
    host.run("port open 0 22 --from 203.0.113.0/24");
    host.run("port open 1 8000-8100/udp --from 2001:db8::/32");
    host.run("port close 1 8050/udp --wait");
    let ping = ["icmp -1 -1 0.0.0.0/0", "icmpv6 -1 -1 ::/0"];
    assert_eq!(open(&lab, &host, "0"), set([ping[0], ping[1], "tcp 22 22 203.0.113.0/24"]));
    assert_eq!(open(&lab, &host, "2"), open(&lab, &host, "0"));
    assert_eq!(
        open(&lab, &host, "1"),
        set([ping[0], ping[1], "udp 8000 8049 2001:db8::/32", "udp 8051 8100 2001:db8::/32"])
    );
    assert_eq!(lab.groups().len(), 3);
    assert_has(&lab.instance(&host.machine("0")["instance_id"])["SecurityGroups"], &text(&theirs));

    host.run("port close -e aws icmp");
    host.run("port close 1 1-65535/udp --wait");
    assert_eq!((open(&lab, &host, "1"), lab.groups().len()), (set([]), 2));
    host.run("env destroy aws --yes");
    assert_eq!(lab.groups(), Vec::<Value>::new());
}

#[test]
fn a_port_for_a_thousand_machines_takes_three_calls_at_most() {
    let lab = Ec2Lab::up();
    let host = lab.host("audit-interval = '1h'");
    host.run("machine add -n 1000 --wait");
    host.settle();
    lab.reset_stats();
    host.run("port open -e aws 443 --wait");
    assert!(lab.stats()["total_calls"].as_u64() <= Some(3), "{}", lab.stats()["calls"]);
    assert_eq!(open(&lab, &host, "999"), set(["tcp 443 443 0.0.0.0/0", "tcp 443 443 ::/0"]));
}

#[test]
fn an_audit_repairs_drift_and_otherwise_writes_nothing() {
    let lab = Ec2Lab::up();
    let host = lab.host("audit-interval = '500ms'");
    host.run("port open -e aws 443 --from 10.0.0.0/8");
    host.run("machine add --wait");
    host.settle();
    lab.reset_stats();
    eventually("three audits passed", || {
        lab.stats()["calls"]["DescribeSecurityGroups"].as_u64() >= Some(3)
    });
    assert_eq!(writes(&lab), Vec::<String>::new());

    let group = &lab.groups()[0]["GroupId"];
    let ours = json!({"IpProtocol": "tcp", "FromPort": 443, "ToPort": 443, "IpRanges": [{"CidrIp": "10.0.0.0/8"}]});
    let all = json!({"IpProtocol": "-1", "IpRanges": [{"CidrIp": "0.0.0.0/0"}], "UserIdGroupPairs": [{"GroupId": group}]});
    lab.call("revoke_security_group_ingress", &json!({"GroupId": group, "IpPermissions": [ours]}));
    lab.call(
        "authorize_security_group_ingress",
        &json!({"GroupId": group, "IpPermissions": [all]}),
    );
    eventually("the rules were repaired", || {
        open(&lab, &host, "0") == set(["tcp 443 443 10.0.0.0/8"])
    });

    let other = lab.call("create_security_group", &json!({"GroupName": "other", "Description": "-"}))["GroupId"].clone();
    let id = &host.machine("0")["instance_id"];
    lab.call("modify_instance_attribute", &json!({"InstanceId": id, "Groups": [other]}));
    eventually("it had both groups", || {
        let groups = lab.instance(id)["SecurityGroups"].to_string();
        groups.contains(&text(group)) && groups.contains(&text(&other))
    });
}

#[test]
fn a_group_that_stays_in_use_goes_in_the_end_though_the_host_restarts() {
    let lab = Ec2Lab::up();
    let mut host = lab.host("");
    host.run("machine add --wait");
    let (group, ami) = (&lab.groups()[0]["GroupId"], &host.variables["LAB_AMI"]);
    let user = json!({"ImageId": ami, "InstanceType": "t3.micro", "MinCount": 1, "MaxCount": 1, "SecurityGroupIds": [group]});
    let user = lab.call("run_instances", &user)["Instances"][0]["InstanceId"].clone();
    host.run("machine remove 0");
    eventually("status said why", || host.run("status").contains("DependencyViolation"));
    host.crash_and_restart();
    lab.call("terminate_instances", &json!({"InstanceIds": [user]}));
    host.settle();
    assert!(lab.groups().is_empty());
}

#[test]
fn with_firewall_none_no_group_is_made() {
    let lab = Ec2Lab::up();
    let host = lab.host("firewall = 'none'");
    host.run("machine add --wait");
    assert_eq!(writes(&lab), ["RunInstances"]);
}

#[test]
fn the_list_shows_what_is_open_and_a_close_says_what_stays_open() {
    let host = Host::dummy("");
    host.run("machine add -n 3 --port 22 --wait");
    host.run("port open -e demo 22 --from 192.0.2.1");
    let closing = host.command("port close 1 22 --wait").output().unwrap();
    assert_has(
        String::from_utf8_lossy(&closing.stderr),
        "stays open through the environment's ports",
    );
    let listed = host.json("port list");
    assert_eq!(
        listed[0],
        json!({"environment": "demo", "pool": null, "machines": null, "rules": [{"ports": "22/tcp", "source": "192.0.2.1/32"}]})
    );
    assert_eq!(listed[1]["machines"], "0,2");
    assert_eq!(items(&host.json("port list 1")).len(), 1);
}

#[test]
fn a_public_address_is_asked_for_until_it_comes_and_then_never_again() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    cloud.on("assign", |_, _| refuse("quota", "no address is left"));
    host.run("machine add --constraints allocate-public-ip=true");
    host.until_message("0", "cannot give it a public address: no address is left");
    assert_eq!(host.run("machine dns-name 0"), "192.0.2.1\n");
    cloud.on("assign", |world, call| {
        world.instances.get_mut(&text(&call["id"])).unwrap()["public"] = "203.0.113.5".into();
        Ok(Value::Null)
    });
    host.settle();
    let assigned = cloud.calls("assign");
    cloud.await_calls("list", 3);
    assert_eq!(
        (host.run("machine dns-name 0").trim(), cloud.calls("assign")),
        ("203.0.113.5", assigned)
    );
}
