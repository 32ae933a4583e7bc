//! From `provider new` to running machines, by the commands in docs/writing-a-provider.md.

mod rest_cloud;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Host, TOKEN, assert_has, output, repository, text};

/// The Rust template, built inside the workspace. It is called `acme`, and has only `compute`.
pub static STARTER: LazyLock<Vec<u8>> = LazyLock::new(|| {
    fs::read(build(&["--package=hostler-sdk", "--example=starter"], "examples/starter.wasm"))
        .unwrap()
});

fn target(folder: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(folder)
}

/// Builds a component of the workspace, and gives its path.
pub fn build(what: &[&str], file: &str) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--locked", "--target=wasm32-wasip2", "--profile=component"]).args(what);
    output(cargo.arg("--target-dir").arg(target("components")).current_dir(repository()));
    target("components").join("wasm32-wasip2/component").join(file)
}

/// The first shell block under a heading of the guide.
fn commands(heading: &str) -> String {
    let guide = fs::read_to_string(repository().join("docs/writing-a-provider.md")).unwrap();
    let (_, section) = guide.split_once(&format!("# {heading}\n")).unwrap();
    section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0.into()
}

#[track_caller]
fn shell(host: &Host, folder: &Path, script: &str) -> String {
    let binaries = Path::new(env!("CARGO_BIN_EXE_hostler")).parent().unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-exc", script]).current_dir(folder).env("HOSTLER_HOME", host.path(""));
    shell.env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()));
    // Keeps compiled dependencies from one run to the next.
    shell
        .env("CARGO_BUILD_BUILD_DIR", target("tmp").join("template"))
        .env_remove("CARGO_TARGET_DIR");
    output(&mut shell)
}

/// `endpoints` is the file that lists them, and what comes before the list there.
fn follow_the_guide(language: &str, endpoints: (&str, &str)) {
    let (host, empty) = (Host::dummy(""), TempDir::new().unwrap());
    let script = commands(&format!("In {language}"));
    shell(&host, empty.path(), &(script.clone() + &commands("Check it, and run machines on it")));
    assert_eq!(host.count("running"), 3);
    assert_has(&host.machine("0")["instance_id"], "s-00000");
    host.run("env destroy acme --yes");
    host.settle();

    let (project, (file, before)) = (empty.path().join("acme"), endpoints);
    let source = fs::read_to_string(project.join(file)).unwrap();
    let edited = source.replace(&format!("{before}[]"), &format!("{before}[\"api\"]"));
    fs::write(project.join(file), edited).unwrap();
    let (cloud, servers) = rest_cloud::start();
    host.write("token", TOKEN);
    host.configure(&format!(
        "[environments.real]\nprovider = 'acme'\nfirewall = 'none'\nendpoints.api = '{}/v1'\n\
         credentials = {{ type = 'bearer', token-file = 'token' }}\nconstraints = 'zones=b'",
        cloud.url
    ));
    let again = script.lines().filter(|line| line.contains("wasm"));
    shell(&host, &project, &Vec::from_iter(again).join("\n"));
    assert_has(host.run("provider check -e real --yes"), "ok    lost-start");
    host.run("provider list");

    // Long enough to take several writes and reads.
    let user_data = format!("#!/bin/sh\n#{}\n", "é".repeat(10_000));
    host.write("user-data", &user_data);
    host.run("machine add -n 2 --constraints zones=a,b --user-data-file user-data --wait");
    assert_eq!(host.zones(), [("b".into(), 2)].into());
    let sent = text(&servers.lock().unwrap().values().next().unwrap()["user_data"]);
    assert_eq!(BASE64_STANDARD.decode(sent).unwrap(), user_data.as_bytes());
    host.run("env destroy real --yes");
    host.settle();
    assert!(servers.lock().unwrap().is_empty());
    assert_eq!(host.log().matches("listening").count(), 1);
}

#[test]
#[ignore = "needs crates.io, and a long build: make test-labs"]
fn the_rust_template_reaches_running_machines_with_no_restart() {
    follow_the_guide("Rust", ("src/lib.rs", "ENDPOINTS: &[&str] = &"));
}

#[test]
#[ignore = "needs PyPI, and a long build: make test-labs"]
fn the_python_template_reaches_running_machines_with_no_restart() {
    follow_the_guide("Python", ("api.py", "ENDPOINTS: list[str] = "));
}

#[test]
#[ignore = "needs componentize-py and mypy: make test-labs"]
fn the_python_template_fits_the_types_of_its_bindings() {
    let host = Host::new();
    host.run("provider new acme --lang python");
    let tools = target("tools").join("bin");
    let script = format!(
        "{0}/componentize-py -d wit -w provider bindings bindings\n\
         MYPYPATH=bindings {0}/mypy --strict --follow-imports silent *.py >&2",
        tools.display()
    );
    shell(&host, &host.path("acme"), &script);
}

#[test]
#[ignore = "needs componentize-py, and a long build: make test-labs"]
fn compiling_a_large_component_holds_up_no_other_environment() {
    let mut host = Host::dummy("");
    host.run("provider new acme --lang python");
    let build = "componentize-py -d wit -w provider componentize app -o acme.wasm";
    shell(&host, &host.path("acme"), &format!("{}/bin/{build}", target("tools").display()));
    // A section of its own keeps it out of the cache.
    let mut component = fs::read(host.path("acme/acme.wasm")).unwrap();
    component.extend([&[0, 17, 0], &uuid::Uuid::new_v4().as_bytes()[..]].concat());
    host.write("providers/acme.wasm", component);
    host.configure(&Host::demo("[environments.acme]\nprovider = 'acme'\nfirewall = 'none'"));

    let others_go_on = |host: &Host| {
        host.run("machine add -e demo --wait");
        assert_has(&host.json("status")["config_error"], "`acme` is being compiled");
    };
    others_go_on(&host);
    host.crash_and_restart();
    others_go_on(&host);
    host.run("provider list");
    host.run("machine add -e acme --wait");
}

#[test]
fn a_new_project_has_its_name_and_leans_on_nothing_outside_it() {
    let host = Host::new();
    assert_has(host.run("provider new my-cloud --lang rust"), "release/my_cloud.wasm");
    let read = |file: &str| fs::read_to_string(host.path("my-cloud").join(file)).unwrap();
    assert_has(read("src/lib.rs"), r#"name: "my-cloud""#);
    assert_eq!(read("wit/provider.wit"), include_str!("../../wit/provider.wit"));
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1"]);
    let workspace: Value =
        serde_json::from_str(&output(cargo.current_dir(host.path("my-cloud")))).unwrap();
    assert_has(&workspace["workspace_members"], "my-cloud/vendor/hostler-sdk");

    for (name, cause) in [
        ("my-cloud", "exists already"),
        ("ec2", "a bundled provider's name"),
        ("../out", "cannot name a provider"),
        ("'My Cloud'", "cannot name a provider"),
    ] {
        assert_has(host.fails(&format!("provider new {name} --lang python")), cause);
    }
    assert!(!host.path("my-cloud/app.py").exists());
}

#[test]
fn what_inspect_prints_is_a_working_configuration() {
    let mut host = Host::new();
    host.write("acme.wasm", &*STARTER);
    let report = host.run("provider inspect acme.wasm");
    let sum = output(Command::new("sha256sum").arg(host.path("acme.wasm")));
    for part in
        [&format!("sha256:{}", &sum[..64]), "The network that servers join", "# backups = false"]
    {
        assert_has(&report, part);
    }
    assert_has(host.fails("provider inspect ec3"), "did you mean `ec2`?");
    assert_has(host.run("provider inspect ec2"), "endpoints.ec2 = ");

    host.run("provider install acme.wasm");
    // With every default spelt out.
    let dummy = host.run("provider inspect dummy --toml").replace("\n# ", "\n");
    let dummy = dummy.lines().filter(|line| !line.ends_with("= 0") && !line.ends_with("\"\""));
    host.configure(&(Vec::from_iter(dummy).join("\n") + &host.run("provider inspect acme --toml")));
    host.start();
    host.run("provider check -e acme --yes --instances 120");
    host.run("machine add -e acme --wait");
    host.run("machine add -e dummy --wait");
}

#[test]
fn a_components_text_stays_text_in_the_terminal_and_in_toml() {
    let (host, mut component) = (Host::new(), STARTER.clone());
    for (old, new) in
        [(&b"network"[..], &b"\n[x]\x1b\"\r"[..]), (b"Servers at", b"\x1b[2J\n\x07\xc2\x9b!!")]
    {
        let places: Vec<_> =
            (0..component.len()).filter(|at| component[*at..].starts_with(old)).collect();
        // The names of imports are not the component's to change.
        for at in places.into_iter().filter(|at| !STARTER[..*at].ends_with(b"sockets/")) {
            component[at..at + old.len()].copy_from_slice(new);
        }
    }
    host.write("a\".b.wasm", component);
    let report = host.run("provider inspect a\".b.wasm");
    assert_has(&report, r"\u{1b}[2J");
    assert!(!report.contains(|letter: char| letter.is_control() && letter != '\n'), "{report}");

    let block = host.run("provider inspect a\".b.wasm --toml").replace("\n# ", "\n");
    let expected = serde_json::json!({"environments": {"ab": {
        "provider": "a\".b",
        "firewall": "none",
        "settings": {"\n[x]\x1b\"\r": ""},
        "options": {"backups": false},
    }}});
    assert_eq!(toml::from_str::<Value>(&block).unwrap(), expected);
}
