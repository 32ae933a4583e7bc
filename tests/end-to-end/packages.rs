//! What `make dist` packs, used away from the checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Host, LxdLab, assert_has, eventually, output, repository};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A folder with the packages of the binary under test.
struct Dist(TempDir);

impl Dist {
    fn make(revision: u32) -> Self {
        let folder = TempDir::new().unwrap();
        let mut make = Command::new("make");
        make.current_dir(repository()).args(["dist", &format!("REVISION={revision}")]);
        make.arg(concat!("BINARY=", env!("CARGO_BIN_EXE_hostler")));
        make.arg(format!("DIST={}", folder.path().display()));
        // Compressing a debug build with xz takes a minute.
        output(make.env("DPKG_DEB_COMPRESSOR_TYPE", "none"));
        Self(folder)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs a script there, with nothing of the test's environment.
    #[track_caller]
    fn run(&self, script: &str) -> String {
        let mut bash = Command::new("bash");
        bash.args(["-euo", "pipefail", "-c", script]).current_dir(self.0.path()).env_clear();
        bash.env("PATH", "/usr/bin:/bin").env("HOME", self.0.path());
        output(bash.env("AWS_EC2_METADATA_DISABLED", "true"))
    }

    #[track_caller]
    fn assert_works(&self, prefix: &str, installed_at: &str, zsh_folder: &str) {
        let demo = self.run(&format!("{prefix}/bin/hostler demo"));
        assert_eq!(demo.matches(".dummy.invalid").count(), 3, "{demo}");
        assert_has(demo, "All cleaned up");

        let read = |name: &str| fs::read_to_string(self.path(prefix).join(name)).unwrap();
        for caller in ["lib/systemd/system/hostler.service", "bin/hostlerctl"] {
            assert_has(read(caller), &format!("{installed_at}/bin/hostler "));
        }
        assert_has(read(&format!("share/zsh/{zsh_folder}/_hostler")), "#compdef hostler");
        assert_has(read("share/fish/vendor_completions.d/hostler.fish"), "-l keep-instance");
        assert_has(read("share/doc/hostler/docs/installing.md"), "hostlerctl");
        let completed = self.run(&format!(
            "set +u; . {prefix}/share/bash-completion/completions/hostler
             COMP_WORDS=(hostler machine remove --kee) COMP_CWORD=3
             _hostler hostler --kee remove; echo $COMPREPLY"
        ));
        assert_eq!(completed, "--keep-instance\n");
        for (page, words) in [
            ("hostler", "HOSTLER_HOME"),
            ("hostler-machine-remove", "--keep-instance"),
            ("hostlerctl", "/var/lib/hostler"),
        ] {
            assert_has(self.run(&format!("man -M {prefix}/share/man {page}")), words);
        }
    }
}

#[test]
fn the_tarball_and_the_deb_work_away_from_the_checkout() {
    let dist = Dist::make(1);
    assert_eq!(dist.run("sha256sum --check SHA256SUMS").matches(": OK").count(), 2);

    dist.run("mkdir local; tar -xf *.tar.gz -C local --strip-components 1");
    dist.assert_works("local", "/usr/local", "site-functions");
    assert_has(dist.run("cat local/share/doc/hostler/LICENSE"), "Apache License");

    dist.run("dpkg-deb --raw-extract *.deb root; cd root; md5sum --check DEBIAN/md5sums");
    dist.assert_works("root/usr", "/usr", "vendor-completions");
    assert_eq!(dist.run("dpkg-deb --field *.deb Version"), format!("{VERSION}-1\n"));
    assert_has(dist.run("dpkg-deb --field *.deb Depends"), "libc6 (>= ");
    assert_eq!(
        dist.run("cat root/DEBIAN/conffiles"),
        "/etc/hostler/environment\n/etc/hostler/hostler.toml\n"
    );
    assert_eq!(dist.run("stat -c %a root/etc/hostler/environment"), "600\n");
    dist.run("diff -r root/etc/hostler local/share/doc/hostler/examples");
}

#[test]
fn systemd_finds_the_unit_valid_and_hardened() {
    let host = Host::new();
    let unit = fs::read_to_string(repository().join("packaging/hostler.service")).unwrap();
    // `verify` looks for the program.
    let unit = unit.replace("/usr/bin/hostler", env!("CARGO_BIN_EXE_hostler"));
    let unit = host.write("hostler.service", unit);
    let analyze = |arguments: &[&str]| {
        let ran = Command::new("systemd-analyze").args(arguments).arg(&unit).output().unwrap();
        let said = String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap();
        assert!(ran.status.success(), "{said}");
        said
    };
    // An unknown key is only a warning.
    assert_eq!(analyze(&["verify", "--man=no", "--recursive-errors=no"]), "");
    // In tenths: 0 is the most confined, and a unit with no hardening has 96.
    analyze(&["security", "--offline=yes", "--threshold=15"]);
}

#[test]
fn completions_name_the_shells_that_there_are() {
    assert_has(Host::new().fails("completions csh"), "bash, elvish, fish, powershell, zsh");
}

/// A Debian container with systemd.
struct Container(LxdLab);

impl Container {
    fn boot() -> Self {
        let container = Self(LxdLab::up().with_debian());
        container.0.run("lxc launch debian box");
        eventually("it booted", || container.succeeds("systemctl is-active multi-user.target"));
        container
    }

    fn command(&self, script: &str) -> Command {
        let mut command = self.0.command("lxc exec box -- bash -euo pipefail -c");
        command.arg(script);
        command
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        output(&mut self.command(script)).trim().into()
    }

    fn succeeds(&self, script: &str) -> bool {
        self.command(script).output().unwrap().status.success()
    }

    fn push(&self, file: &Path, name: &str) {
        output(self.0.command("lxc file push").arg(file).arg(format!("box/root/{name}")));
    }

    fn push_deb(&self, revision: u32) {
        let dist = Dist::make(revision);
        self.push(&dist.path(dist.run("ls *.deb").trim()), &format!("{revision}.deb"));
    }

    /// Waits until the service answers, and gives its process id.
    fn await_service(&self) -> String {
        eventually("the service answered", || self.succeeds("hostlerctl status"));
        self.run("systemctl show --property MainPID --value hostler")
    }

    /// The instance of the one machine, which must be running.
    fn instance(&self) -> Value {
        self.run("hostlerctl wait");
        let status: Value = serde_json::from_str(&self.run("hostlerctl status --json")).unwrap();
        assert_eq!(status["machines"][0]["status"], "running", "{status:#}");
        status["machines"][0]["instance_id"].clone()
    }

    /// As the kernel sees it: in a container, systemd passes over what it cannot set up.
    fn assert_confined(&self, process: &str) {
        assert_eq!(self.run(&format!("stat -c %U /proc/{process}")), "hostler");
        let status = self.run(&format!("cat /proc/{process}/status"));
        for line in ["NoNewPrivs:\t1", "CapBnd:\t0000000000000000", "Umask:\t0077"] {
            assert_has(&status, line);
        }
        let filters = |process| {
            let count = format!("sed -n 's/^Seccomp_filters:\t//p' /proc/{process}/status");
            self.run(&count).parse::<u32>().unwrap()
        };
        assert!(filters(process) > filters("1"));
        for (path, mode) in [("/etc/hostler", "ro,"), ("/usr", "ro,"), ("/var/lib/hostler", "rw,")]
        {
            let options = format!("nsenter -t {process} -m findmnt -no VFS-OPTIONS -T {path}");
            assert!(self.run(&options).starts_with(mode), "{path}");
        }
    }
}

#[test]
#[ignore = "needs root, for the LXD lab"]
fn the_service_runs_confined_and_keeps_its_machines_through_an_upgrade_and_a_purge() {
    let debian = Container::boot();
    debian.push_deb(1);
    debian.run("dpkg --install 1.deb");
    let first = debian.await_service();
    debian.assert_confined(&first);
    assert_eq!(debian.run("systemctl is-enabled hostler"), "enabled");
    debian.run("hostlerctl machine add --wait");
    let instance = debian.instance();

    // A credential that is copied in carelessly is still only the service's to read.
    debian.run("echo secret >/etc/hostler/token; runuser -u hostler cat /etc/hostler/token");
    assert!(!debian.succeeds("runuser -u nobody cat /etc/hostler/token"));
    assert_has(debian.run("! runuser -u nobody hostlerctl status 2>&1"), "needs root");
    assert_has(debian.run("hostlerctl --json provider list"), "openstack");
    let refusal = debian.run("! hostlerctl provider inspect 'a${HOME}b' 2>&1");
    assert_has(refusal, "a${HOME}b");
    assert_eq!(debian.run("find /var/lib/hostler ! -user hostler"), "");

    debian.run("echo MOTTO=kept >>/etc/hostler/environment");
    debian.run("echo '[environments.more]\nprovider = \"dummy\"' >>/etc/hostler/hostler.toml");
    debian.push_deb(2);
    debian.run("dpkg --install 2.deb");
    let second = debian.await_service();
    assert_ne!(second, first);
    assert_has(debian.run(&format!("cat /proc/{second}/environ")), "MOTTO=kept");
    assert_has(debian.run("hostlerctl env list"), "more");
    assert_eq!(debian.instance(), instance);

    debian.run("dpkg --remove hostler");
    assert!(!debian.succeeds("systemctl is-active hostler"));
    assert_has(debian.run("dpkg --purge hostler"), "Keeping /var/lib/hostler");
    assert_eq!(debian.run("ls /etc/hostler; find /etc/systemd -name 'hostler*'"), "token");
    debian.run("dpkg --install 2.deb");
    debian.await_service();
    assert_eq!(debian.instance(), instance);

    debian.run("systemctl disable --now hostler; dpkg --install 2.deb");
    assert!(!debian.succeeds("systemctl is-active hostler || systemctl is-enabled hostler"));
}

#[test]
#[ignore = "needs root, for the LXD lab"]
fn the_tarball_becomes_a_service_as_the_manual_says() {
    let (debian, dist) = (Container::boot(), Dist::make(1));
    let tarball = dist.run("ls *.tar.gz");
    debian.push(&dist.path(tarball.trim()), tarball.trim());
    let manual = fs::read_to_string(repository().join("docs/installing.md")).unwrap();
    let mut scripts = manual.split("```sh\n").filter_map(|rest| rest.split("```").next());
    debian.run(scripts.find(|script| script.starts_with("tar -C /usr/local")).unwrap());
    debian.assert_confined(&debian.await_service());
    debian.run("hostlerctl machine add --wait");
}
