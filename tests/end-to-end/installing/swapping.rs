//! Files that change in the providers folder while the server runs.

use std::fs;

use serde_json::Value;

use super::{dummy, sha256};
use crate::authoring::STARTER;
use crate::support::{Cloud, Host, assert_has, eventually, items};

const ACME: &str = "[environments.a]\nprovider = 'acme'\n";

fn view(host: &Host, name: &str) -> Value {
    items(&host.json("provider list")).iter().find(|one| one["name"] == name).cloned().into()
}

#[track_caller]
fn assert_serves(host: &Host, component: &[u8], refusal: &str) {
    let view = view(host, "acme");
    assert_eq!(view["digest"], sha256(component), "{view}");
    assert_eq!(view["error"].is_null(), refusal.is_empty(), "{view}");
    assert_has(&view["error"], refusal);
    assert_has(&host.json("status")["provider_errors"], refusal);
}

/// With the dummy's component under the name `acme`.
fn serving(lines: &str) -> Host {
    let mut host = Host::new();
    host.write("providers/acme.wasm", dummy());
    host.configure(&format!("{ACME}{lines}"));
    host.start();
    host
}

#[test]
fn a_call_in_flight_finishes_on_the_old_version_and_the_next_runs_on_the_new() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    cloud.hold("start");
    host.run("machine add");
    eventually("the start was in flight", || cloud.launched() == 1);

    // The same, but for what it calls user data in its requests.
    let mut next = Cloud::component();
    let places = (0..next.len()).filter(|at| next[*at..].starts_with(b"user_data"));
    for at in Vec::from_iter(places) {
        next[at..at + 9].copy_from_slice(b"version_2");
    }
    host.write("providers/probe.wasm", &next);
    assert_eq!(view(&host, "probe")["digest"], sha256(&next));
    cloud.behave("start");
    host.settle();
    host.run("machine add --wait");

    let calls = cloud.world().calls.clone();
    let starts = calls.iter().filter(|(name, _)| name == "start");
    let on_new: Vec<_> = starts.map(|(_, call)| call.get("version_2").is_some()).collect();
    assert_eq!(on_new, [false, true]);
    let looked_up = |(name, call): &(String, Value)| name == "list" && call.get("nonce").is_some();
    assert!(!calls.iter().any(looked_up), "the first reply was lost");
}

#[test]
fn the_last_good_version_outlasts_a_bad_or_missing_file_and_a_restart() {
    let mut host = serving("");
    let file = host.path("providers/acme.wasm");
    for (bytes, refusal) in [
        (None, "its file is gone"),
        (Some(&STARTER[..STARTER.len() / 2]), "cut short"),
        (Some(&STARTER[..]), "drops what environment a uses: `firewall`"),
    ] {
        bytes.map_or_else(|| fs::remove_file(&file), |bytes| fs::write(&file, bytes)).unwrap();
        assert_serves(&host, dummy(), refusal);
        assert_has(host.log(), refusal);
        host.crash_and_restart();
        assert_serves(&host, dummy(), refusal);
        assert_eq!(host.json("status")["config_error"], Value::Null);
        host.run("machine add --wait");
    }
    host.write("providers/acme.wasm", dummy());
    assert_serves(&host, dummy(), "");
}

#[test]
fn a_version_without_storage_waits_until_no_environment_needs_it() {
    let host = serving("firewall = 'none'");
    host.run("volume create data --size 1G");
    host.settle();
    host.write("providers/acme.wasm", &*STARTER);
    assert_serves(&host, dummy(), "`storage`");
    host.run("env destroy a --yes");
    host.settle();
    host.configure("");
    eventually("the new version took over", || view(&host, "acme")["digest"] == sha256(&*STARTER));
}

#[test]
fn a_version_and_the_settings_that_it_needs_take_effect_together() {
    let mut host = serving("firewall = 'none'\nsettings = { quota = 5 }");
    host.write("providers/acme.wasm", &*STARTER);
    assert_serves(&host, dummy(), "does not fit environments.a.settings.quota");
    host.configure(&format!("{ACME}firewall = 'none'\nsettings = {{ network = 'n' }}"));
    assert_serves(&host, &STARTER, "");
    assert_eq!(host.json("status")["config_error"], Value::Null);

    host.write("providers/acme.wasm", "");
    host.crash_and_restart();
    assert_serves(&host, &STARTER, "not a WebAssembly component");
}

#[test]
fn a_mistake_in_the_configuration_holds_up_no_new_version() {
    let host = serving("firewall = 'none'");
    host.configure("[environments");
    host.write("providers/acme.wasm", &*STARTER);
    assert_serves(&host, &STARTER, "");
    assert_has(&host.json("status")["config_error"], "line 3");
}

#[test]
fn a_provider_is_forgotten_once_its_file_and_its_environments_are_gone() {
    let mut host = serving("");
    host.settle();
    fs::remove_file(host.path("providers/acme.wasm")).unwrap();
    host.configure("");
    assert_eq!(view(&host, "acme"), Value::Null);
    host.crash_and_restart();
    assert_eq!(view(&host, "acme"), Value::Null);
    assert_eq!(fs::read_dir(host.path("last-good")).unwrap().count(), 0);
}
