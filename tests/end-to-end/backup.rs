//! Backing up and restoring.

use serde_json::{Value, json};

use crate::support::{Cloud, Host, Postgres, assert_has, eventually};

fn holdings(host: &Host) -> [Value; 4] {
    ["machine list", "volume list", "pool list", "port list"].map(|line| host.json(line))
}

#[test]
fn a_deployment_moves_from_sqlite_to_postgres_and_back_whole() {
    let postgres = Postgres::up();
    let mut host = Host::dummy("");
    host.apply("[pools.web]\ncount = 600\nports = ['443']");
    host.run("machine add --name db --scratch-volume tmp=1G");
    host.run("volume create data --size 1G --machine db");
    host.settle();
    let before = holdings(&host);

    host.run("backup first.db");
    assert_has(host.fails("backup first.db"), "exists already");
    host.terminate();
    postgres.adopt(&mut host);
    host.configure(&Host::demo(""));
    host.run("restore first.db");
    host.start();
    host.until_state("paused");
    assert!(!host.path("hostler.db").exists());
    host.run("env resume demo");
    host.settle();
    assert_eq!(holdings(&host), before);

    let file = host.path("second.db").display().to_string();
    host.run(&format!("backup {file}"));
    let other = Host::dummy("");
    other.run(&format!("restore {file}"));
    other.run("env resume demo");
    other.settle();
    assert_eq!(holdings(&other), before);
    assert_has(other.run("machine add --wait"), "machine 601");
}

#[test]
fn a_restore_under_a_running_server_only_observes_and_reuses_no_id() {
    let cloud = Cloud::new();
    let host = cloud.host("");
    host.apply("[pools.ci]\ncount = 2");
    host.settle();
    host.run("backup old.db");
    host.run("machine remove 0");
    host.run("machine add");
    host.settle();
    let live = cloud.live();

    assert_has(host.fails("restore old.db"), "replace all that");
    host.run("restore old.db --yes");
    eventually("the newer instances were orphans", || host.environment()["orphan_count"] == 2);
    host.until_status("0", "missing");
    assert_has(host.run("machine add"), "machine 4");
    cloud.await_calls("list", 3);
    assert_eq!((cloud.live(), &host.environment()["state"]), (live, &json!("paused")));
}

#[test]
fn what_is_no_backup_is_refused_and_nothing_is_lost() {
    let host = Host::dummy("");
    host.run("machine add --wait");
    host.run("backup good.db");
    let good = std::fs::read(host.path("good.db")).unwrap();
    host.write("short.db", &good[..good.len() / 2]);
    host.write("empty.db", "");
    Host::dummy("").run(&format!("backup {}", host.path("foreign.db").display()));
    for (file, cause) in [
        ("short.db", "malformed"),
        ("empty.db", "no backup of Hostler's"),
        ("hostler.toml", "not a database"),
        ("absent.db", "cannot read absent.db"),
        ("foreign.db", "is another than the one here"),
        ("hostler.db", "in use"),
    ] {
        assert_has(host.fails(&format!("restore {file} --yes")), cause);
    }
    assert_eq!((host.count("running"), &host.environment()["state"]), (1, &json!("ready")));
}
