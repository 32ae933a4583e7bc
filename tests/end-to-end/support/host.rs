//! A `hostler serve` of the test's own, and its CLI.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::{eventually, items, output, text};

pub struct Host {
    home: TempDir,
    pub variables: BTreeMap<String, String>,
    /// How `configure` begins the table `[server]`.
    pub server_lines: String,
    /// The process whose network namespace the server and the CLI run in.
    network: Option<String>,
    server: Option<Child>,
}

/// Splits at spaces, except inside single quotes.
pub fn words(line: &str) -> Vec<&str> {
    let parts = line.split('\'').enumerate();
    parts
        .flat_map(
            |(n, part)| if n % 2 == 1 { vec![part] } else { part.split_whitespace().collect() },
        )
        .collect()
}

impl Host {
    /// Not yet configured or started.
    pub fn new() -> Self {
        let home = TempDir::new().unwrap();
        // Shared, so that each component is compiled once and not for every test.
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("compiled");
        fs::create_dir_all(&cache).unwrap();
        std::os::unix::fs::symlink(cache, home.path().join("cache")).unwrap();
        fs::create_dir(home.path().join("providers")).unwrap();
        let server_lines = "listen = '127.0.0.1:0'".into();
        Self { home, variables: BTreeMap::new(), server_lines, network: None, server: None }
    }

    pub fn in_network_of(process: &str) -> Self {
        let mut host = Self::new();
        host.network = Some(process.into());
        host
    }

    pub fn serving(environments: &str) -> Self {
        let mut host = Self::new();
        host.configure(environments);
        host.start();
        host
    }

    /// With one environment, `demo`, that has these lines too.
    pub fn dummy(lines: &str) -> Self {
        Self::serving(&Self::demo(lines))
    }

    pub fn demo(lines: &str) -> String {
        format!("[environments.demo]\nprovider = 'dummy'\n{lines}\n")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// Writes a file in the home folder, and gives its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::write(self.path("draft"), content).unwrap();
        fs::rename(self.path("draft"), self.path(name)).unwrap();
        self.path(name).display().to_string()
    }

    pub fn configure(&self, environments: &str) {
        self.write("hostler.toml", format!("[server]\n{}\n{environments}", self.server_lines));
    }

    pub fn command(&self, line: &str) -> Command {
        let hostler = env!("CARGO_BIN_EXE_hostler");
        let mut command = Command::new(if self.network.is_some() { "nsenter" } else { hostler });
        if let Some(process) = &self.network {
            // For the network alone nsenter does not fork, so a kill reaches the server itself.
            command.args(["--target", process, "--net", hostler]);
        }
        command.args(words(line)).stdin(Stdio::null()).current_dir(self.home.path()).env_clear();
        command.env("HOME", self.home.path()).env("HOSTLER_HOME", self.home.path());
        command.env("AWS_EC2_METADATA_DISABLED", "true").envs(&self.variables);
        command
    }

    pub fn start(&mut self) {
        self.start_with("serve");
    }

    pub fn start_with(&mut self, line: &str) {
        let starts = |log: String| log.matches("listening").count();
        let file = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let before = starts(self.log());
        self.server = Some(self.command(line).stderr(file).spawn().unwrap());
        eventually("the server listened", || {
            assert_eq!(self.server.as_mut().unwrap().try_wait().unwrap(), None, "the server ended");
            starts(self.log()) > before
        });
    }

    pub fn kill(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.kill().unwrap();
            server.wait().unwrap();
        }
    }

    pub fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM");
        self.server.take().unwrap().wait().unwrap()
    }

    pub fn signal(&self, name: &str) {
        let server = self.server.as_ref().unwrap().id();
        output(Command::new("sh").args(["-c", &format!("kill -{name} {server}")]));
    }

    pub fn crash_and_restart(&mut self) {
        self.kill();
        self.start();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    /// The URL and the token.
    pub fn client(&self) -> (String, String) {
        let file: Value =
            toml::from_str(&fs::read_to_string(self.path("client.toml")).unwrap()).unwrap();
        (text(&file["url"]), text(&file["token"]))
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        output(&mut self.command(line))
    }

    /// Runs a command that must fail without crashing, and gives its complaint.
    #[track_caller]
    pub fn fails(&self, line: &str) -> String {
        let Output { status, stderr, .. } = self.command(line).output().unwrap();
        let complaint = String::from_utf8(stderr).unwrap();
        assert!(matches!(status.code(), Some(1 | 2)), "`{line}` ended with {status}: {complaint}");
        complaint
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    pub fn settle(&self) {
        self.run("wait --timeout 5m");
    }

    /// Applies a fleet, whatever it destroys.
    #[track_caller]
    pub fn apply(&self, fleet: &str) -> String {
        self.write("fleet.toml", fleet);
        self.run("apply fleet.toml --yes")
    }

    pub fn machine_ids(&self) -> Vec<String> {
        self.machines().iter().map(|machine| text(&machine["id"])).collect()
    }

    /// Has machines check in from now on.
    pub fn publish(&self, environments: &str) {
        self.configure(&format!("public-url = '{}'\n{environments}", self.client().0));
    }

    pub fn machines(&self) -> Vec<Value> {
        items(&self.json("status")["machines"]).to_vec()
    }

    #[track_caller]
    pub fn machine(&self, id: &str) -> Value {
        self.json(&format!("machine show {id}"))
    }

    /// The first environment.
    pub fn environment(&self) -> Value {
        self.json("env list")[0].clone()
    }

    pub fn count(&self, status: &str) -> usize {
        self.machines().iter().filter(|machine| machine["status"] == status).count()
    }

    pub fn instance_ids(&self) -> BTreeSet<String> {
        self.machines()
            .iter()
            .filter_map(|one| one["instance_id"].as_str().map(String::from))
            .collect()
    }

    pub fn zones(&self) -> BTreeMap<String, u64> {
        serde_json::from_value(self.environment()["zones"].clone()).unwrap()
    }

    #[track_caller]
    pub fn until_status(&self, id: &str, status: &str) {
        eventually(&format!("machine {id} was {status}"), || self.machine(id)["status"] == status);
    }

    #[track_caller]
    pub fn until_message(&self, id: &str, part: &str) {
        let said = || self.machine(id)["message"].to_string().contains(part);
        eventually(&format!("machine {id} said `{part}`"), said);
    }

    #[track_caller]
    pub fn until_state(&self, state: &str) {
        eventually(&format!("the environment was {state}"), || {
            self.environment()["state"] == state
        });
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let status = self.command("status").output().unwrap().stdout;
            let log = fs::read_to_string(self.path("log")).unwrap_or_default();
            let last: Vec<_> = log.lines().rev().take(40).collect();
            let last: Vec<_> = last.into_iter().rev().collect();
            eprintln!("{}\n{}", String::from_utf8_lossy(&status), last.join("\n"));
        }
        self.kill();
    }
}
