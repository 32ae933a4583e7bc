//! The store, each test on SQLite and on PostgreSQL.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use hostler_model::catalog::Hardware;
use hostler_model::ids::MachineId;
use hostler_model::launch::{Batch, Content, Launch, LaunchRequest};
use hostler_model::stray::{Fate, Stray};
use hostler_store::{Error, Location, Store};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::support::{Host, Postgres, RUNTIME, assert_has, eventually, items, output};

/// A host that is configured and not started, and its database.
struct Subject {
    host: Host,
    postgres: Option<Postgres>,
}

impl Subject {
    fn new(postgres: Option<Postgres>) -> Self {
        let mut host = Host::new();
        postgres.iter().for_each(|postgres| postgres.adopt(&mut host));
        host.configure(&Host::demo(""));
        Self { host, postgres }
    }

    async fn store(&self) -> Store {
        let location = match &self.postgres {
            Some(postgres) => Location::Postgres(postgres.url().parse().unwrap()),
            None => Location::File(self.host.path("hostler.db")),
        };
        let store = Store::open(location).await.unwrap();
        store.admit("demo", "dummy").await.unwrap();
        store
    }

    fn sql(&self, statement: &str) -> String {
        let script = "import sqlite3, sys\nwith sqlite3.connect(sys.argv[1]) as db:\n for row in db.execute(sys.argv[2]): print(*row, sep='|')";
        let sqlite = || {
            output(
                Command::new("python3")
                    .args(["-c", script])
                    .arg(self.host.path("hostler.db"))
                    .arg(statement),
            )
        };
        self.postgres.as_ref().map_or_else(sqlite, |postgres| postgres.sql(statement)).trim().into()
    }
}

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[test] fn $test() { super::$test(super::Subject::new(None)) })*
        }
        mod postgres {
            $(#[test] fn $test() { super::$test(super::Subject::new(Some(super::Postgres::up()))) })*
        }
    };
}

on_both!(
    every_feature_works_and_the_counts_stay_true,
    a_loop_cannot_write_once_its_lease_has_passed_on,
    provider_state_is_ordered_by_bytes_and_written_all_or_nothing,
    old_closed_records_go_and_a_tombstone_outlasts_its_launch,
    a_database_from_a_newer_release_is_refused_untouched,
);

fn every_feature_works_and_the_counts_stay_true(mut subject: Subject) {
    subject.host.start();
    let host = &subject.host;
    host.apply("[pools.web]\ncount = 300\nports = ['443']");
    host.run("machine add --name db --port 5432 --scratch-volume tmp=1G");
    host.run("machine add -n 2 --ttl 1s");
    host.run("volume create data --size 1G --machine db");
    host.settle();
    eventually("two expired", || host.machines().len() == 301);
    for line in [
        "machine replace db --wait",
        "machine hold db",
        "machine set db --option colour=red --wait",
        "port open db 22",
        "pool scale web 260 --yes",
        "pool roll web --yes",
        "env check",
        "wait --pool web --timeout 3m",
    ] {
        host.run(line);
    }
    assert_has(host.run("port list"), "5432");
    assert_has(host.run("events --machine db"), "attached");
    assert_eq!(items(&host.json("machine list -e demo --pool web --status running")).len(), 260);
    assert_eq!(items(&host.json("volume list -e demo")).len(), 2);
    assert_has(host.fails("machine add --image none --wait"), "none");
    assert_has(host.run("status"), "1 error");

    let counted = "SELECT phase, sum(count) FROM machine_counts WHERE pool = '' AND count > 0 GROUP BY 1 ORDER BY 1";
    assert_eq!(
        subject.sql(counted),
        subject.sql("SELECT phase, count(*) FROM machines GROUP BY 1 ORDER BY 1")
    );
    host.run("machine remove db --keep-instance --wait");
    host.run("env destroy demo --yes");
    for table in ["machines", "specs", "volumes", "pools"] {
        assert_eq!(subject.sql(&format!("SELECT count(*) FROM {table}")), "0", "{table}");
    }
}

fn a_loop_cannot_write_once_its_lease_has_passed_on(subject: Subject) {
    RUNTIME.block_on(async {
        let store = subject.store().await;
        let lease =
            async || store.lease("demo", Duration::from_secs(60)).await.unwrap().unwrap().store;
        let (earlier, later) = (lease().await, lease().await);
        assert!(matches!(earlier.begin("demo").await, Err(Error::Fenced)));
        assert!(
            earlier
                .provider_state("demo")
                .write(&[("key".into(), Some(vec![1]))], &[])
                .await
                .is_err()
        );
        later.begin("demo").await.unwrap().commit().await.unwrap();
        assert_eq!(later.provider_state("demo").get("key").await, Ok(None));
    });
}

fn provider_state_is_ordered_by_bytes_and_written_all_or_nothing(subject: Subject) {
    RUNTIME.block_on(async {
        let state = subject.store().await.provider_state("demo");
        let keys = ["k/A", "k/B", "k/_", "k/a", "k/é", "l"];
        assert_eq!(
            state.write(&keys.map(|key| (key.into(), Some(vec![0, 255]))), &[]).await,
            Ok(true)
        );
        assert_eq!(state.write(&[("k/B".into(), None)], &[("l".into(), None)]).await, Ok(false));
        assert!(state.write(&[("k/\0".into(), Some(Vec::new()))], &[]).await.is_err());
        let found = state.scan("k/", Some("k/A"), 9).await.unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|(key, _)| key)), keys[1..5]);
        assert_eq!(
            (state.get("l").await, state.get("\0").await),
            (Ok(Some(vec![0, 255])), Ok(None))
        );
    });
}

fn old_closed_records_go_and_a_tombstone_outlasts_its_launch(subject: Subject) {
    let ago = |days: i64| Timestamp::now() - SignedDuration::from_hours(24 * days);
    RUNTIME.block_on(async {
        let store = subject.store().await;
        let mut transaction = store.begin("demo").await.unwrap();
        for (nonce, days, open) in [("old", 31, false), ("open", 31, true), ("young", 29, false)] {
            let hardware = Hardware { arch: "amd64".into(), cores: 1, memory_mib: 1, root_disk_mib: None, gpus: 0 };
            let request = LaunchRequest { nonce: nonce.into(), ..Default::default() };
            let batch = Batch { request, spec: String::new(), hardware, check_in: None, may_fall_back: false };
            let launch = Launch { open, ..Launch::new(Content::Instances(Box::new(batch)), ago(days)) };
            transaction.ledger.launches.insert(nonce.into(), launch);
            for fate in [Fate::Kept, Fate::Orphan] {
                let id = format!("{}-{nonce}", <&str>::from(fate));
                let stray = json!({
                    "id": id, "nonce": nonce, "zone": "", "instance_type": "", "fate": fate, "since": ago(31),
                    "machine": None::<MachineId>, "listed": true, "missing": false, "stopped": false, "ordered": 0,
                });
                transaction.ledger.strays.insert(id, serde_json::from_value::<Stray>(stray).unwrap());
            }
        }
        transaction.commit().await.unwrap();
        store.prune("demo").await.unwrap();
        let census = store.read().await.unwrap().census("demo").await.unwrap();
        assert_eq!(census.strays, BTreeMap::from([(Fate::Kept, 2), (Fate::Orphan, 3)]));
    });
    assert_eq!(subject.sql("SELECT nonce FROM launches ORDER BY 1"), "open\nyoung");
    assert_eq!(
        subject.sql("SELECT id FROM strays WHERE fate = 'kept' ORDER BY 1"),
        "kept-open\nkept-young"
    );
}

fn a_database_from_a_newer_release_is_refused_untouched(mut subject: Subject) {
    subject.host.start();
    subject.host.run("machine add --wait");
    subject.host.run("backup good.db");
    subject.host.terminate();
    subject.sql(
        "INSERT INTO _sqlx_migrations SELECT 9999, description, installed_on, success, checksum, execution_time \
         FROM _sqlx_migrations WHERE version = 1",
    );
    let contents =
        || subject.sql("SELECT record FROM environments UNION ALL SELECT record FROM machines");
    let before = contents();
    for line in ["serve", "backup new.db", "restore good.db --yes"] {
        assert_has(subject.host.fails(line), "from a newer release");
    }
    assert_eq!(contents(), before);
}
