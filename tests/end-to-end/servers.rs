//! Several servers on one PostgreSQL.

use std::collections::BTreeSet;
use std::time::Instant;

use serde_json::json;

use crate::support::{Cloud, Ec2Lab, Host, Postgres, assert_has, eventually, items};

fn badge(host: &Host) -> String {
    let log = host.log();
    log.rsplit_once("badge=\"").unwrap().1[..8].into()
}

/// The place among `hosts` of the server that runs the first environment, as `asked` sees it.
fn owner(hosts: &[Host], asked: usize) -> Option<usize> {
    let server = hosts[asked].environment()["server"].to_string();
    hosts.iter().position(|host| server.contains(&badge(host)))
}

#[track_caller]
fn next_owner(hosts: &[Host], asked: usize, after: Option<usize>) -> usize {
    let mut found = None;
    eventually("a server took the environment", || {
        found = owner(hosts, asked);
        found.is_some() && found != after
    });
    found.unwrap()
}

fn on_probe(postgres: &Postgres, cloud: &Cloud, lines: &str) -> Host {
    let mut host = cloud.unstarted_host(lines);
    postgres.adopt(&mut host);
    host.configure(&cloud.environment(lines));
    host.start();
    host
}

#[test]
fn five_hundred_machines_come_through_a_kill_a_freeze_and_a_restart_of_the_database() {
    let (postgres, lab) = (Postgres::up(), Ec2Lab::up());
    let lines = "call-timeout = '30s'";
    let mut hosts = [(); 3].map(|()| {
        let mut host = lab.unstarted_host(lines);
        postgres.adopt(&mut host);
        host.configure(&Ec2Lab::environment(lines));
        host.start();
        host
    });
    hosts[0].settle();
    hosts[1].run("machine add -n 20 --wait");
    lab.configure(
        &json!({"error_share": 0.1, "drop_share": 0.1, "lag_s": 3, "latency_ms": 1500, "seed": 7}),
    );
    let mid_launch = |host: &Host| {
        let launched = lab.stats()["launched"].clone();
        host.run("machine add -n 160");
        eventually("instances were launched", || lab.stats()["launched"] != launched);
    };
    let open_launches =
        || postgres.sql("SELECT count(*) FROM launches WHERE open").parse::<u32>().unwrap();

    let killed = next_owner(&hosts, 0, None);
    mid_launch(&hosts[(killed + 1) % 3]);
    hosts[killed].kill();
    let death = Instant::now();
    assert!(open_launches() > 0);
    let frozen = next_owner(&hosts, (killed + 1) % 3, Some(killed));
    println!("taken over after {:?}", death.elapsed());

    let last = 3 - killed - frozen;
    mid_launch(&hosts[last]);
    hosts[frozen].signal("STOP");
    assert_ne!(
        postgres.sql(&format!(
            "SELECT count(*) FROM launches WHERE open AND nonce LIKE '{}%'",
            badge(&hosts[frozen])
        )),
        "0"
    );
    assert_eq!(next_owner(&hosts, last, Some(frozen)), last);
    hosts[frozen].signal("CONT");
    eventually("the woken server knew", || hosts[frozen].log().contains("took this one for dead"));

    mid_launch(&hosts[frozen]);
    postgres.control("restart", "immediate");
    lab.configure(&json!({"latency_ms": 50}));
    hosts[frozen].settle();
    assert_eq!((hosts[last].count("running"), &lab.stats()["launched"]), (500, &json!(500)));
    assert_eq!(hosts[last].instance_ids(), lab.live());
    hosts[last].run("env destroy aws --yes");
    assert_eq!(lab.live(), BTreeSet::new());
}

#[test]
fn environments_are_spread_and_a_server_that_stops_hands_its_own_over() {
    let postgres = Postgres::up();
    let environments: String = (0..4)
        .map(|n| format!("[environments.e{n}]\nprovider = 'dummy'\naudit-interval = '1h'\n"))
        .collect();
    let mut hosts = [(); 2].map(|()| postgres.host(&environments));
    let held = |host: &Host| {
        let all = host.json("env list");
        items(&all).iter().filter(|one| one["server"].to_string().contains(&badge(host))).count()
    };
    eventually("each ran two", || hosts.iter().all(|host| held(host) == 2));
    // With an audit an hour away, only a notice can wake the other server's loops.
    for n in 0..4 {
        hosts[0].run(&format!("machine add -e e{n} --wait --timeout 2m"));
    }
    assert!(hosts[0].terminate().success());
    assert_eq!(postgres.sql("SELECT count(*) FROM servers"), "1");
    eventually("the other ran all", || held(&hosts[1]) == 4);
    assert_eq!(hosts[1].count("running"), 4);
}

#[test]
fn servers_whose_configurations_differ_say_so() {
    let postgres = Postgres::up();
    let hosts = [postgres.host(&Host::demo("")), postgres.host(&Host::demo("max-machines = 5"))];
    eventually("it was said", || {
        hosts.iter().all(|host| host.run("status").contains("differs from that on"))
    });
    hosts[1].configure(&Host::demo(""));
    eventually("they agreed", || hosts[0].environment()["disagreement"].is_null());
    hosts[1].run("machine add --wait");
}

#[test]
fn a_successor_leaves_an_open_launch_alone_and_a_woken_server_can_neither_write_nor_call() {
    let (postgres, cloud) = (Postgres::up(), Cloud::with(&["idempotent-start"]));
    let hosts = [(); 2].map(|()| on_probe(&postgres, &cloud, "call-timeout = '1h'"));
    let frozen = next_owner(&hosts, 0, None);
    let other = 1 - frozen;
    cloud.world().hide_new = true;
    cloud.hold("start");
    hosts[other].run("machine add");
    eventually("the start was sent", || cloud.launched() == 1);
    hosts[frozen].signal("STOP");
    cloud.behave("start");

    assert_eq!(next_owner(&hosts, other, Some(frozen)), other);
    cloud.await_calls("list", 3);
    assert_has(hosts[other].run("status"), "another server's open launches wait");
    hosts[frozen].signal("CONT");
    eventually("the woken server knew", || hosts[frozen].log().contains("took this one for dead"));
    cloud.await_calls("list", 3);
    assert_eq!(
        (cloud.calls("start"), &hosts[other].machine("0")["instance_id"]),
        (1, &json!(null))
    );

    cloud.world().hidden.clear();
    hosts[frozen].settle();
    assert_eq!((hosts[other].instance_ids(), cloud.launched()), (cloud.live(), 1));
}

#[test]
fn a_server_that_cannot_renew_its_lease_stops_calling_the_cloud() {
    let (postgres, cloud) = (Postgres::up(), Cloud::new());
    let host = on_probe(&postgres, &cloud, "");
    host.run("machine add --wait");
    // Its heartbeats fail, and all its other writes go through.
    postgres.sql("ALTER TABLE servers ADD CONSTRAINT silent CHECK (expires < 0) NOT VALID");
    eventually("its calls were stopped", || {
        host.log().contains("lease on the environment has run out")
    });
    let calls = cloud.calls("start");
    host.run("machine add");
    host.until_message("1", "lease on the environment has run out");
    assert_eq!(cloud.calls("start"), calls);
    postgres.sql("ALTER TABLE servers DROP CONSTRAINT silent");
    host.settle();
}

#[test]
fn the_database_is_not_changed_under_a_deployment() {
    let postgres = Postgres::up();
    let mut host = Host::dummy("");
    host.run("machine add --wait");
    postgres.adopt(&mut host);
    host.configure(&Host::demo(""));
    assert_has(&host.json("status")["config_error"], "changes only with a restart");
    host.terminate();
    assert_has(host.fails("serve"), "still holds environment demo");

    let mut host = Host::new();
    postgres.adopt(&mut host);
    host.configure("mistake");
    host.start();
    host.configure(&Host::demo(""));
    eventually("it was in the named database", || {
        postgres.sql("SELECT count(*) FROM leases") == "1"
    });
}

#[test]
fn a_password_in_the_url_is_never_shown() {
    let postgres = Postgres::up();
    let host = Host::new();
    let url = postgres.url().replace("hostler@", "hostler:hunter2@") + "-none";
    host.configure(&format!("database = '{url}'"));
    let complaint = host.fails("serve");
    assert_has(&complaint, "does not exist");
    assert!(!complaint.contains("hunter2"), "{complaint}");
}

#[test]
fn a_lease_that_could_not_be_given_back_is_given_back_later() {
    let postgres = Postgres::up();
    let environments = Host::demo("") + "[environments.other]\nprovider = 'dummy'\n";
    let first = postgres.host(&environments);
    first.settle();
    postgres.sql("ALTER TABLE leases ADD CONSTRAINT held CHECK (server IS NOT NULL)");
    let second = postgres.host(&environments);
    eventually("giving back failed", || first.log().contains("violates check constraint"));
    postgres.sql("ALTER TABLE leases DROP CONSTRAINT held");
    eventually("each ran one", || postgres.sql("SELECT count(DISTINCT server) FROM leases") == "2");
    second.settle();
}

#[test]
fn a_server_that_lacks_an_environment_runs_the_rest_and_says_when_no_one_runs_that() {
    let postgres = Postgres::up();
    let mut both = postgres.host(&(Host::demo("") + "[environments.other]\nprovider = 'dummy'\n"));
    both.run("machine add -e other --wait");
    let one = postgres.host(&Host::demo(""));
    assert!(one.json("status")["config_error"].is_null());
    both.terminate();
    one.run("machine add -e demo --wait");
    eventually("it was said", || one.run("status").contains("no live server has it configured"));
    assert_has(one.fails("wait --timeout 0s"), "no live server has it configured");
}
