//! What Hostler writes for other programs, judged by those programs where they are at hand.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Cloud, Host, assert_has, items, output, repository, request, text};

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 me";

fn tools() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("tools")
}

fn script(host: &Host, name: &str, body: &str) -> String {
    let path = host.write(name, format!("#!/bin/sh\n{body}\n"));
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    path
}

#[test]
#[ignore = "needs Ansible: make test-labs"]
fn ansible_reads_the_inventory_and_runs_no_template_in_it() {
    let host = Host::dummy("settings = { zones = ['{{ 6 * 7 }}'] }");
    host.apply("[pools.web-1]\ncount = 2");
    host.run("machine add --name db");
    host.settle();
    let inventory = script(
        &host,
        "inventory",
        &format!("exec {} inventory \"$@\"", env!("CARGO_BIN_EXE_hostler")),
    );
    let ansible = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(tools().join("bin").join(program));
        command
            .env("HOSTLER_HOME", host.path(""))
            .env("HOME", host.path(""))
            .env("LC_ALL", "C.UTF-8");
        output(
            command
                .env("ANSIBLE_INVENTORY_UNPARSED_FAILED", "1")
                .args(["-i", &inventory])
                .args(arguments),
        )
    };
    let read: Value = serde_json::from_str(&ansible("ansible-inventory", &["--list"])).unwrap();
    assert_eq!(
        (
            items(&read["pool_web_1"]["hosts"]).len(),
            items(&read["environment_demo"]["hosts"]).len()
        ),
        (2, 3)
    );
    assert_has(
        &read["_meta"]["hostvars"]["db"]["ansible_host"],
        &text(&host.machine("db")["dns_name"]),
    );
    assert_has(
        ansible("ansible", &["db", "-c", "local", "-m", "debug", "-a", "var=hostler_zone"]),
        "{{ 6 * 7 }}",
    );
}

#[test]
#[ignore = "needs cloud-init: make test-labs"]
fn cloud_init_does_with_the_merged_user_data_what_the_user_asked_and_then_checks_in() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    host.publish(&cloud.environment(""));
    let config = "#cloud-config\nssh_authorized_keys: [theirs]\nruncmd: [echo café]\n";
    let shell = "#!/bin/sh\necho hello\n";
    let multipart = format!(
        "Content-Type: multipart/mixed; boundary=b\nMIME-Version: 1.0\n\n--b\nContent-Type: text/cloud-config\n\n\
         #cloud-config\npackages: [git]\n--b\nContent-Type: text/x-shellscript\n\n{shell}\n--b--\n"
    );
    for (data, expected, scripts) in [
        (config, json!({"ssh_authorized_keys": ["theirs", KEY], "runcmd": ["echo café"]}), &[][..]),
        (shell, json!({"ssh_authorized_keys": [KEY]}), &[shell]),
        (&multipart, json!({"ssh_authorized_keys": [KEY], "packages": ["git"]}), &[shell]),
    ] {
        host.run(&format!(
            "machine add --user-data-file {} --ssh-key '{KEY}' --wait",
            host.write("data", data)
        ));
        let merged = host.write(
            "merged",
            text(&cloud.world().instances.last_key_value().unwrap().1["user_data"]),
        );
        let mut python = Command::new(tools().join("bin/python"));
        python.env("PYTHONPATH", tools().join("cloud-init/usr/lib/python3/dist-packages"));
        let read = output(
            python
                .arg("-B")
                .arg(repository().join("tests/end-to-end/read_user_data.py"))
                .arg(merged),
        );
        let read: Value = serde_json::from_str(&read).unwrap();
        let (ours, theirs) = items(&read["scripts"]).split_last().unwrap();
        assert_eq!((&read["config"], json!(theirs)), (&expected, json!(scripts)));
        assert_has(ours, "check-in");
    }
}

#[test]
fn prometheus_gets_a_target_for_each_running_machine() {
    let host = Host::dummy("");
    host.apply("[pools.web]\ncount = 2\nconstraints = 'allocate-public-ip=true'");
    host.run("machine add");
    host.settle();
    let (url, token) = host.client();
    let get = |query: &str| -> Value {
        let reply = request(
            "GET",
            &format!("{url}/v1/targets?{query}"),
            &[("authorization", &format!("Bearer {token}"))],
            "",
        );
        serde_json::from_str(reply.body()).unwrap()
    };
    assert_eq!(items(&get("")).len(), 3);
    let member = host.json("machine list --pool web")[0].clone();
    let target = &get("pool=web&port=8080&address=public")[0];
    assert_eq!(
        target["targets"],
        json!([format!("[{}]:8080", text(&member["addresses"][0]["ip"]))])
    );
    assert_eq!(target["labels"]["__meta_hostler_pool"], "web");
}

#[test]
fn ssh_explains_a_closed_port_and_otherwise_runs_the_command() {
    let mut host = Host::dummy("");
    // A stand-in, since nothing may dial the dummy's addresses.
    script(&host, "ssh", "echo \"$@\"");
    host.variables.insert("PATH".into(), host.path("").display().to_string());
    host.run("machine add --name web --wait");
    assert_has(host.fails("machine ssh web"), "hostler port open web 22");
    host.run("port open -e demo 20-25 --from 192.0.2.0/24");
    let expected = "-oHostKeyAlias=dummy-0-0 -l ubuntu -- dummy-0-0.dummy.invalid uname -a\n";
    assert_eq!(host.run("machine ssh web uname -a"), expected);
}
