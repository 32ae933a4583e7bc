use serde_json::Value;

use crate::support::{Cloud, Host, TOKEN, assert_has, eventually, items};

#[test]
fn an_invalid_edit_is_reported_at_its_line_and_the_last_good_file_stays() {
    let host = Host::dummy("");
    for (lines, cause) in [
        ("max-machnes = 3", "line 5: unknown key `max-machnes`; did you mean `max-machines`?"),
        (
            "settings = { qouta = 3 }",
            "line 5: environments.demo.settings.qouta: unknown key `qouta`; did you mean `quota`?",
        ),
        ("settings = { boot-delay = 'soon' }", "boot-delay"),
        ("constraints = 'mem=4X'", "`4X` is not a size"),
        ("image = ", "line 5"),
        ("[environments.other]\nprovider = 'ec3'", "did you mean `ec2`?"),
        ("[environments.other]\nprovider = 'ec2'", "give the environment `credentials`"),
        ("[environments.other]\nprovider = 'ec2'\ncredentials = { type = 'aws' }", "no AWS region"),
    ] {
        host.configure(&Host::demo(lines));
        assert_has(&host.json("status")["config_error"], cause);
        host.run("machine add --wait");
    }
    assert_has(host.log(), "max-machnes");
    host.configure(&(Host::demo("") + "[environments.other]\nprovider = 'dummy'"));
    host.run("machine add -e other --wait");
    assert_eq!(host.json("status")["config_error"], Value::Null);
}

#[test]
fn with_no_good_file_yet_the_server_waits_for_one() {
    let host = Host::serving("[environments.demo]\nprovidr = 'dummy'");
    assert_has(host.run("status"), "did you mean `provider`?");
    assert_has(host.fails("machine add"), "providr");
    host.configure(&Host::demo(""));
    eventually("the server took its configured address", || {
        host.log().matches("listening").count() == 2
    });
    host.run("machine add --wait");
}

#[test]
fn an_environment_with_machines_cannot_be_dropped() {
    let host = Host::dummy("");
    host.run("machine add --wait");
    host.configure("");
    assert_has(&host.json("status")["config_error"], "hostler env destroy demo");
    host.run("machine remove 0");
    eventually("the edit took effect", || items(&host.json("env list")).is_empty());
}

#[test]
fn a_file_that_is_no_component_is_refused_and_the_last_good_one_stays() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    let component = Cloud::component();
    for (name, bytes, cause) in [
        ("probe", &b"<html>"[..], "not a WebAssembly component"),
        ("probe", b"\0asm\x01\0\0\0", "module, not a component"),
        ("probe", b"\0asm\x0d\0\x01\0", "does not keep to hostler:provider"),
        ("probe", &component[..component.len() / 2], "cut short"),
        ("dummy", &component, "a bundled provider's name"),
    ] {
        host.write(&format!("providers/{name}.wasm"), bytes);
        assert_has(host.run("provider list"), cause);
        assert_has(host.run("status"), cause);
        host.run("machine add --wait");
    }
}

#[test]
fn a_provider_that_cannot_close_ports_needs_the_operators_word() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    assert_has(host.fails("port open -e acme 80"), r#"firewall = "none""#);
    host.configure(&cloud.environment("").replace("firewall = 'none'", ""));
    assert_has(host.run("status"), "cannot close ports");
}

#[test]
fn a_header_credential_comes_from_a_variable() {
    let cloud = Cloud::new();
    let mut host =
        cloud.host("credentials = { type = 'header', name = 'X-Api-Key', value-env = 'ACME_KEY' }");
    assert_has(host.run("status"), "ACME_KEY is not set");
    host.variables.insert("ACME_KEY".into(), TOKEN.into());
    host.crash_and_restart();
    host.run("machine add --wait");
}

#[test]
fn a_refused_credential_suspends_the_environment_which_resumes_by_itself() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    host.settle();
    cloud.world().accounts = [("the-next-token".into(), "main".into())].into();
    host.until_state("suspended");
    assert_has(host.fails("machine add --wait"), "no such token");
    host.write("token", "\u{feff}the-next-token\r\n");
    host.until_status("0", "running");
}

#[test]
fn an_environment_with_an_instance_still_to_stop_cannot_be_dropped() {
    let host = Host::dummy("");
    host.run("machine add --wait");
    host.run("env pause demo");
    host.run("machine remove 0 --force");
    host.configure("");
    assert_has(&host.json("status")["config_error"], "instances to stop");
}

#[test]
fn env_check_takes_up_a_zone_that_the_cloud_has_gained() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    host.settle();
    cloud.world().zones.push("new");
    assert_has(host.fails("machine add --zone new"), "hostler env check");
    host.run("env check");
    host.run("machine add --zone new --wait");
}
