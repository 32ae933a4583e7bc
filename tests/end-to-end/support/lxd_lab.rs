//! A real LXD of the test's own, in a network namespace. See tests/labs/lxd.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::host::words;
use super::{Host, items, output, repository};

pub struct LxdLab {
    folder: TempDir,
}

impl LxdLab {
    /// The lab's own address on its containers' bridge.
    pub const ADDRESS: &str = "10.77.0.1";

    /// With the image `busybox`, which gets an address and has no cloud-init.
    pub fn up() -> Self {
        // Not the usual temporary folder, whose path may be too long for a socket, or private.
        let lab = Self { folder: TempDir::with_prefix_in("lxd-", "/tmp").unwrap() };
        output(&mut lab.script("up"));
        lab
    }

    /// Adds the image `debian`, which has systemd, cloud-init and sshd.
    pub fn with_debian(self) -> Self {
        output(&mut self.script("debian"));
        self
    }

    fn script(&self, verb: &str) -> Command {
        let mut command = Command::new(repository().join("tests/labs/lxd/lab"));
        command.arg(verb).arg(self.folder.path()).current_dir("/").stdin(Stdio::null());
        command
    }

    /// Among the lab's files are `client.crt`, `client.key` and `lxd/server.crt`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A command, such as `lxc list`, to run inside the lab. Single quotes keep a word together.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.script("exec");
        command.args(words(line));
        command
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        output(&mut self.command(line))
    }

    #[track_caller]
    pub fn query(&self, path: &str) -> Value {
        serde_json::from_str(&self.run(&format!("lxc query {path}"))).unwrap()
    }

    /// Marked or not.
    pub fn instances(&self) -> Vec<Value> {
        items(&self.query("/1.0/instances?recursion=1")).to_vec()
    }

    /// Marked or not.
    pub fn volumes(&self) -> Vec<Value> {
        let volumes = self.query("/1.0/storage-pools/default/volumes/custom?recursion=1");
        items(&volumes).to_vec()
    }

    /// The environment `lxd`, with these lines too. Its image is `busybox` unless they name one.
    pub fn environment(&self, lines: &str) -> String {
        let folder = self.folder.path().display();
        let has_image = lines.lines().any(|line| line.trim().starts_with("image"));
        let image = if has_image { "" } else { "image = 'busybox'" };
        format!(
            "[environments.lxd]\nprovider = 'lxd'\nfirewall = 'none'\n{image}\n\
             endpoints.api = 'https://127.0.0.1:8443'\n\
             credentials.type = 'client-certificate'\n\
             credentials.certificate-file = '{folder}/client.crt'\n\
             credentials.key-file = '{folder}/client.key'\n\
             credentials.server-certificate-file = '{folder}/lxd/server.crt'\n{lines}\n"
        )
    }

    /// Not yet configured or started. Its server and CLI run in the lab's network, where the
    /// test's own requests cannot reach them.
    pub fn unstarted_host(&self) -> Host {
        let process = fs::read_to_string(self.path("pid")).unwrap();
        Host::in_network_of(process.split(' ').next().unwrap())
    }

    /// Serving `environment(lines)`.
    pub fn host(&self, lines: &str) -> Host {
        let mut host = self.unstarted_host();
        host.configure(&self.environment(lines));
        host.start();
        host
    }

    /// Serving these environments, at a `public-url` that containers reach. A lab has room for one.
    pub fn public_host(&self, environments: &str) -> Host {
        let mut host = self.unstarted_host();
        host.server_lines = format!(
            "listen = '0.0.0.0:7878'\nallow-plain-http = true\npublic-url = 'http://{}:7878'",
            Self::ADDRESS
        );
        host.configure(environments);
        host.start();
        host
    }
}

impl Drop for LxdLab {
    fn drop(&mut self) {
        let down = self.script("down").status().is_ok_and(|status| status.success());
        assert!(down || std::thread::panicking(), "the lab did not come down");
    }
}
