mod cloud;
mod ec2_lab;
mod host;
mod lxd_lab;
mod openstack_lab;
mod postgres;
mod web;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

pub use cloud::{Cloud, TOKEN, refuse};
pub use ec2_lab::Ec2Lab;
pub use host::Host;
pub use lxd_lab::LxdLab;
pub use openstack_lab::Project;
pub use postgres::Postgres;
pub use web::{RUNTIME, Server, request};

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Runs a command that must succeed, and gives what it printed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The limit only ends a test that has failed; none depends on how fast the machine is.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(180);
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(40));
    }
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "expected `{part}` in:\n{text}");
}

pub fn items(list: &serde_json::Value) -> &[serde_json::Value] {
    list.as_array().unwrap_or_else(|| panic!("not a list: {list}"))
}

pub fn text(value: &serde_json::Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("not a string: {value}")).into()
}
