//! The EC2 provider, against the lab.

use std::thread::sleep;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{Ec2Lab, assert_has, eventually, items, text};

#[test]
fn a_hundred_machines_start_across_the_zones_in_few_calls_and_destroy_leaves_none() {
    let lab = Ec2Lab::up();
    let host = lab.host("");
    lab.reset_stats();
    host.run("machine add -e aws -n 100 --wait");
    assert!(lab.stats()["total_calls"].as_u64() <= Some(24), "{}", lab.stats()["calls"]);
    assert_eq!((host.count("running"), host.instance_ids()), (100, lab.live()));
    let zones = host.zones();
    assert!(
        zones.len() >= 5 && zones.values().max().unwrap() - zones.values().min().unwrap() <= 1,
        "{zones:?}"
    );
    let machine = host.machine("0");
    assert_eq!(machine["instance_type"], "t3a.micro");
    assert_eq!(machine["dns_name"], lab.instance(&machine["instance_id"])["PublicDnsName"]);

    host.run("env destroy aws --yes");
    assert!(lab.live().is_empty() && lab.groups().is_empty());
}

#[test]
fn faults_and_ten_kills_with_launches_open_launch_exactly_a_hundred() {
    let lab = Ec2Lab::up();
    let faults =
        json!({"error_share": 0.1, "drop_share": 0.1, "lag_s": 3, "dry_zones": ["us-east-1b"]});
    lab.configure(&faults);
    let mut host = lab.host("");
    // Slow enough that the kills land before, and after, the cloud has acted.
    lab.configure(&json!({"latency_ms": 600}));
    let mut dice = fastrand::Rng::with_seed(1);
    for _ in 0..10 {
        let first = text(&host.json("machine add -n 10")["machines"]);
        let first = first.split('-').next().unwrap();
        eventually("a launch was open", || host.machine(first)["nonce"].is_string());
        sleep(Duration::from_millis(dice.u64(0..500)));
        host.crash_and_restart();
    }
    lab.configure(&json!({"latency_ms": 50}));
    host.settle();
    assert_eq!((host.count("running"), host.instance_ids()), (100, lab.live()));
    assert_eq!(lab.stats()["launched"], 100);
    assert!(!host.zones().contains_key("us-east-1b"));

    host.run("env destroy aws --yes");
    assert!(lab.live().is_empty());
}

#[test]
fn an_instance_is_born_as_it_was_asked_for_and_safe_by_default() {
    let lab = Ec2Lab::up();
    let vpc = &lab.call("create_vpc", &json!({"CidrBlock": "10.9.0.0/16"}))["Vpc"]["VpcId"];
    let named = json!([{"ResourceType": "subnet", "Tags": [{"Key": "Name", "Value": "build"}]}]);
    let subnet = json!({"VpcId": vpc, "CidrBlock": "10.9.1.0/24", "AvailabilityZone": "us-east-1c", "TagSpecifications": named});
    let subnet = &lab.call("create_subnet", &subnet)["Subnet"]["SubnetId"];
    let theirs = lab.call(
        "create_security_group",
        &json!({"VpcId": vpc, "GroupName": "vpn", "Description": "-"}),
    );
    let host =
        lab.host("settings = { subnets = ['build'] }\noptions = { security-groups = ['vpn'] }");

    let data = host.write("data", "#!/bin/sh\r\necho ready\r\n");
    let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 me";
    host.run(&format!(
        "machine add --name db --constraints 'arch=arm64 root-disk=40G allocate-public-ip=false' --spot \
         --tag 'team=a&b <c>' --user-data-file {data} --ssh-key '{key}' --wait"
    ));
    let id = &host.machine("db")["instance_id"];
    let instance = lab.instance(id);
    assert_eq!(instance["ImageId"], host.variables["LAB_AMI_ARM64"].as_str(), "the newest build");
    assert_eq!((&instance["SubnetId"], &instance["PublicIpAddress"]), (subnet, &Value::Null));
    assert_eq!(instance["InstanceLifecycle"], "spot");
    assert_eq!(instance["MetadataOptions"]["HttpTokens"], "required");
    assert_has(&instance["SecurityGroups"], &text(&theirs["GroupId"]));
    for tag in [json!({"Key": "Name", "Value": "db"}), json!({"Key": "team", "Value": "a&b <c>"})] {
        assert!(items(&instance["Tags"]).contains(&tag), "{}", instance["Tags"]);
    }
    // The lab's images say to keep the root disk.
    let disk = &instance["BlockDeviceMappings"][0]["Ebs"];
    assert_eq!(disk["DeleteOnTermination"], true);
    let volume =
        &lab.call("describe_volumes", &json!({"VolumeIds": [disk["VolumeId"]]}))["Volumes"][0];
    assert_eq!((&volume["Encrypted"], &volume["Size"]), (&json!(true), &json!(40)));
    let data = lab
        .call("describe_instance_attribute", &json!({"InstanceId": id, "Attribute": "userData"}));
    let data = String::from_utf8(BASE64_STANDARD.decode(text(&data["UserData"]["Value"])).unwrap())
        .unwrap();
    assert_has(&data, "#!/bin/sh\necho ready\n");
    assert_has(&data, key);

    let extra = lab.call("create_volume", &json!({"AvailabilityZone": "us-east-1c", "Size": 1}))["VolumeId"].clone();
    lab.call("attach_volume", &json!({"VolumeId": extra, "InstanceId": id, "Device": "/dev/sdf"}));
    host.run("env destroy aws --yes");
    let volumes = lab.call("describe_volumes", &json!({}))["Volumes"].to_string();
    assert!(
        volumes.contains(&text(&extra)) && !volumes.contains(&text(&disk["VolumeId"])),
        "{volumes}"
    );
    lab.call("describe_security_groups", &json!({"GroupIds": [theirs["GroupId"]]}));
}

#[test]
fn changes_behind_our_back_are_noticed_and_what_is_not_ours_is_left_alone() {
    let lab = Ec2Lab::up();
    let host = lab.host("audit-interval = '1s'");
    let ami = &host.variables["LAB_AMI"];
    let foreign = lab.call(
        "run_instances",
        &json!({"ImageId": ami, "InstanceType": "t3.micro", "MinCount": 1, "MaxCount": 1}),
    );
    host.run("port open -e aws 22");
    host.run(&format!("machine add -n 4 --image {ami} --wait"));
    let ids: Vec<_> =
        host.machines().iter().map(|machine| machine["instance_id"].clone()).collect();
    lab.call("terminate_instances", &json!({"InstanceIds": [ids[0]]}));
    lab.call("stop_instances", &json!({"InstanceIds": [ids[1]]}));
    host.until_message("0", "was terminated");
    host.until_status("1", "stopped");
    host.run("machine remove 2 --keep-instance --wait");
    assert!(!lab.instance(&ids[2])["Tags"].to_string().contains("hostler:"));

    // As the console's "Launch more like this" does.
    let tags = json!([{"ResourceType": "instance", "Tags": lab.instance(&ids[3])["Tags"]}]);
    let copy = json!({"ImageId": ami, "InstanceType": "t3.micro", "MinCount": 1, "MaxCount": 1, "TagSpecifications": tags});
    let copy = lab.call("run_instances", &copy)["Instances"][0]["InstanceId"].clone();
    eventually("the copy was an orphan", || host.environment()["orphans"] == json!([copy]));

    assert_has(host.fails("machine add --image debian@13 --wait"), "from owner 136693071363");
    assert_has(
        host.fails(&format!("machine add --image {ami} --constraints arch=arm64 --wait")),
        "is for x86_64",
    );
    assert_has(
        host.fails("machine add --option 'security-groups=[\"nope\"]' --wait"),
        "no security group `nope`",
    );

    // The kept instance still needs its group, and its port.
    assert_has(
        host.run("env destroy aws --yes"),
        "stays for a kept instance or an orphan, and admits 22/tcp",
    );
    assert_eq!(
        lab.live(),
        [text(&foreign["Instances"][0]["InstanceId"]), text(&ids[2]), text(&copy)].into()
    );
    assert_eq!(lab.groups()[0]["IpPermissions"][0]["FromPort"], 22);
}

#[test]
fn a_wrong_access_key_is_named_and_starts_nothing() {
    let lab = Ec2Lab::up();
    let mut host = lab.unstarted_host("");
    let secret =
        host.variables.insert("AWS_SECRET_ACCESS_KEY".into(), "not-the-secret".into()).unwrap();
    host.start();
    assert_has(host.fails("machine add --wait"), "AuthFailure");
    assert_has(host.fails("env check"), "failed: credentials of aws");
    assert_eq!(
        (host.environment()["state"].as_str(), &lab.stats()["launched"]),
        (Some("suspended"), &json!(0))
    );

    // A profile that the file names wins over keys in variables.
    let key = &host.variables["AWS_ACCESS_KEY_ID"];
    std::fs::create_dir(host.path(".aws")).unwrap();
    host.write(
        ".aws/credentials",
        format!("[lab]\naws_access_key_id = {key}\naws_secret_access_key = {secret}\n"),
    );
    host.configure(
        &Ec2Lab::environment("").replace("type = 'aws'", "type = 'aws', profile = 'lab'"),
    );
    host.until_status("0", "running");
}
