//! The dashboard. Each test in a browser sets a fleet up here, and goes on in `dashboard.py`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::{Host, assert_has, output, repository, request};

const PLAYWRIGHT: &str = "playwright==1.66.1";
const INSTALL_CHROMIUM: &str =
    "command -v chromium || (apt-get -q update && apt-get -qy install chromium)";

/// A Python that can drive Chromium.
static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("browser");
    output(Command::new("sh").args(["-c", INSTALL_CHROMIUM]));
    output(Command::new("python3").args(["-m", "venv"]).arg(&folder));
    output(Command::new(folder.join("bin/pip")).args(["install", "--quiet", PLAYWRIGHT]));
    folder.join("bin/python")
});

fn browse(host: &Host, scenario: &str) {
    let mut python = Command::new(&*PYTHON);
    python.arg("-B").arg(repository().join("tests/end-to-end/dashboard.py"));
    output(
        python.args([scenario, env!("CARGO_BIN_EXE_hostler")]).env("HOSTLER_HOME", host.path("")),
    );
}

#[test]
fn every_file_of_the_page_is_served_under_a_strict_policy() {
    let host = Host::dummy("");
    let folder = repository().join("host/server/src/observe/assets");
    for file in folder.read_dir().unwrap().map(Result::unwrap) {
        let path = format!("/assets/{}", file.file_name().display());
        let url = host.client().0 + &path.replace("/assets/index.html", "/");
        let reply = request("GET", &url, &[], "");
        assert_eq!(reply.body(), &std::fs::read_to_string(file.path()).unwrap(), "{path}");
        let policy = reply.headers()["content-security-policy"].to_str().unwrap();
        assert_has(policy, "default-src 'none'");
        assert!(!policy.contains("unsafe"));
    }
}

#[test]
#[ignore = "installs Chromium: make test-labs"]
fn a_browser_signs_in_follows_the_fleet_and_rides_out_a_failure() {
    browse(&Host::dummy("max-machines = 4"), "following");
}

#[test]
#[ignore = "installs Chromium: make test-labs"]
fn a_browser_searches_and_pages_by_keyboard_and_fits_a_phone() {
    let host = Host::dummy("");
    host.apply("[pools.web]\ncount = 60");
    host.run("machine add --name database --wait");
    host.run("volume create data --size 10G --machine database");
    host.settle();
    browse(&host, "finding");
}

#[test]
#[ignore = "installs Chromium: make test-labs"]
fn a_browser_shows_markup_as_text_and_containers_under_their_host() {
    let host = Host::dummy("");
    let lines = "container-networks = ['127.77.0.0/16']\nsettings = { zones = ['<b>zone</b>'] }";
    host.publish(&Host::demo(lines));
    host.run("machine add -n 2 --containers --tag 'note=<img src=x>' --wait");
    host.run("machine add --on 0 -n 2");
    browse(&host, "markup_and_containers");
}

#[test]
#[ignore = "installs Chromium: make test-labs"]
fn a_browser_makes_do_with_a_limited_token_until_it_is_revoked() {
    let host = Host::dummy("");
    host.apply("[pools.web]\ncount = 2\n[pools.other]\ncount = 5");
    host.settle();
    browse(&host, "limited");
}
