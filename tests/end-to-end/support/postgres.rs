//! A real PostgreSQL of the test's own, from Debian's package.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use tempfile::TempDir;

use super::{Host, output};

const NOBODY: u32 = 65534;

pub struct Postgres {
    folder: TempDir,
    port: u16,
}

impl Postgres {
    pub fn up() -> Self {
        let folder = TempDir::new_in("/tmp").unwrap();
        fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let postgres = Self { folder, port };
        // A collation that does not sort by bytes, as most real databases have.
        let locale = ["--locale=C.UTF-8", "--locale-provider=icu", "--icu-locale=en"];
        output(
            postgres
                .tool("initdb")
                .args(["-U", "hostler", "-A", "trust", "--no-sync"])
                .args(locale),
        );
        postgres.control("start", "fast");
        postgres
    }

    fn tool(&self, name: &str) -> Command {
        let versions = fs::read_dir("/usr/lib/postgresql").expect("apt-get install postgresql");
        let newest = versions
            .map(|one| one.unwrap().path())
            .filter(|one| one.join("bin/initdb").exists())
            .max();
        let mut command =
            Command::new(newest.expect("apt-get install postgresql").join("bin").join(name));
        command.current_dir(self.folder.path()).env("PGDATA", self.folder.path().join("data"));
        // PostgreSQL refuses to run as root.
        if self.folder.path().metadata().unwrap().uid() == 0 {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// `start`, `stop` or `restart`. The mode `immediate` is a crash.
    pub fn control(&self, verb: &str, mode: &str) {
        let options = format!("-p {} -h 127.0.0.1 -k ''", self.port);
        output(self.tool("pg_ctl").args([verb, "-w", "-l", "log", "-m", mode, "-o", &options]));
    }

    pub fn url(&self) -> String {
        format!("postgres://hostler@127.0.0.1:{}/postgres", self.port)
    }

    pub fn sql(&self, statement: &str) -> String {
        output(self.tool("psql").args([&self.url(), "-XAtc", statement])).trim().into()
    }

    /// Has the host use this database from its next `configure` on.
    pub fn adopt(&self, host: &mut Host) {
        host.server_lines += &format!("\ndatabase = '{}'", self.url());
    }

    pub fn host(&self, environments: &str) -> Host {
        let mut host = Host::new();
        self.adopt(&mut host);
        host.configure(environments);
        host.start();
        host
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        _ = self.tool("pg_ctl").args(["stop", "-s", "-m", "immediate"]).status();
    }
}
