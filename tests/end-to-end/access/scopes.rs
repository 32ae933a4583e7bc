//! A limited token sees and changes nothing else. All that it must not see has `secret` in its name.

use serde_json::json;

use super::{create, holder, operations};
use crate::api::{Stream, call_as};
use crate::support::{Cloud, Host, Postgres, assert_has, items};

const HERE: &str =
    "[environments.secret-env]\nprovider = 'dummy'\n[environments.demo]\nprovider = 'dummy'";

/// Machines 0 and 1, a volume and a pool are in `secret-env`. The pool `web` has machine 2.
fn filled(host: Host) -> Host {
    host.run("machine add -e secret-env --name secret-machine --port 4444");
    host.run("volume create secret-volume --size 1G -e secret-env");
    for (pool, environment) in [("secret-pool", "secret-env"), ("web", "demo")] {
        host.apply(&format!(
            "[pools.{pool}]\nenvironment = '{environment}'\ncount = 1\nports = ['80']"
        ));
        host.settle();
    }
    host
}

fn sees_no_secret(host: &Host, token: &str) {
    let everything = || {
        let stream = Stream::open(host, token, "after=0", "").until("web: created");
        let reads = operations(host).into_iter().filter(|(method, path, _)| {
            method == "GET"
                && path.starts_with("/v1/")
                && !path.ends_with("stream")
                && !path.ends_with(".json")
        });
        let paths =
            reads.map(|(_, path, _)| path.replace("{name}", "secre").replace("{machine}", "0"));
        let more = [
            "machines?search=secre",
            "machines?environment=secre",
            "targets?pool=secre",
            "events?environment=secre",
            "events?machine=0",
            "ports?machine=0",
        ];
        let paths = paths.chain(more.map(|path| format!("/v1/{path}")));
        paths.fold(stream, |all, path| {
            format!("{all}\n{}", call_as(host, token, "GET", &path, "").1)
        })
    };
    let all = everything();
    assert!(!all.contains("secret") && !all.contains("4444"), "{all}");
    host.configure(&format!("{HERE}\nsecret-key = 1"));
    assert!(!everything().contains("secret"));
    host.configure(HERE);

    let (_, progress) = call_as(host, token, "POST", "/v1/wait", json!({"machines": "0-1"}));
    assert_eq!(progress["counts"], json!({}));
    let before = host.json("events");
    for line in [
        "machine remove 0-1",
        "machine remove secret-machine",
        "machine replace 0",
        "machine hold 1",
        "machine retry 0",
        "machine set 0 --option colour=red",
        "machine add -e secret-env",
        "machine add --on 0",
        "port open 0 22",
        "port open --pool secret-pool 22",
        "port open -e secret-env 22",
        "pool scale secret-pool 0 --yes",
        "pool roll secret-pool",
        "volume attach secret-volume 2",
        "volume detach secret-volume",
        "volume remove secret-volume --yes",
        "env pause secret-env",
        "env destroy secret-env --yes",
        "events -e secret-env",
        "wait -e secret-env",
        "token create more",
    ] {
        let complaint = holder(host, token).fails(line);
        assert!(
            complaint.contains("error: no ") || complaint.contains("is limited"),
            "{line}: {complaint}"
        );
    }
    assert_eq!(host.json("events"), before);
}

#[test]
fn a_token_for_an_environment_meets_no_other() {
    let host = filled(Host::serving(HERE));
    let token = create(&host, "team --role admin -e demo");
    sees_no_secret(&host, &token);

    let team = holder(&host, &token);
    team.write("fleet.toml", "[pools.secret-pool]\ncount = 1");
    for line in [
        "machine add --name secret-machine",
        "volume create secret-volume --size 1G",
        "apply fleet.toml",
    ] {
        assert_has(team.fails(line), "is taken; choose another");
    }
    team.run("machine add --wait");
    assert_eq!(team.machine_ids(), ["2", "3"]);
    team.run("machine remove 0-3 --yes");
    team.write("fleet.toml", "[pools.new]\ncount = 0");
    team.run("apply fleet.toml --prune --yes");
    host.settle();
    assert_eq!(host.machine_ids(), ["0", "1"]);
}

#[test]
fn a_token_for_a_pool_meets_nothing_else_in_its_environment() {
    limit_to_a_pool(filled(Host::serving(HERE)));
}

#[test]
fn limits_hold_on_postgres() {
    let postgres = Postgres::up();
    limit_to_a_pool(filled(postgres.host(HERE)));
}

fn limit_to_a_pool(host: Host) {
    host.run("machine add -e demo --name secret-neighbour --port 4444");
    host.apply("[pools.secret-too]\nenvironment = 'demo'\ncount = 1\nports = ['4444']");
    host.run("volume create secret-near --size 1G -e demo");
    host.settle();
    let token = create(&host, "scaler --role admin --pool web");
    sees_no_secret(&host, &token);

    let scaler = holder(&host, &token);
    assert_eq!(scaler.environment()["counts"], json!({"running": 1}));
    assert_eq!(scaler.json("wait")["counts"], json!({"running": 1}));
    assert_has(scaler.fails("machine remove 3-4"), "no machine");
    assert_has(scaler.fails("port open -e demo 22"), "limited to pools");
    scaler.write("fleet.toml", "[pools.other]\ncount = 1");
    assert_has(scaler.fails("apply fleet.toml"), "limited to other pools");
    scaler.run("pool scale web 2");
    scaler.settle();
    assert_eq!(scaler.machine_ids(), ["2", "5"]);
    assert_has(scaler.run("events"), "web: scaled from 1 to 2  (by scaler)");
    let elsewhere = create(&host, "both --pool web -e secret-env");
    assert!(holder(&host, &elsewhere).machines().is_empty());

    assert_has(scaler.fails("machine remove 2 --keep-instance"), "would run on beyond them");
    let closing = scaler.command("port close --pool web 4444").output().unwrap();
    assert!(!String::from_utf8_lossy(&closing.stderr).contains("stays open"));
    host.run("pool remove web --yes");
    host.settle();
    scaler.write("fleet.toml", "[pools.web]\nenvironment = 'demo'");
    assert_has(scaler.fails("apply fleet.toml"), "cannot create it");
}

#[test]
fn containers_belong_to_their_hosts_environment() {
    let cloud = Cloud::new();
    let networks = "container-networks = ['127.77.0.0/16']";
    let host = cloud.host(networks);
    host.publish(&format!("{}\n{}", cloud.environment(networks), Host::demo("")));
    let [own, other] = ["acme", "demo"]
        .map(|name| holder(&host, &create(&host, &format!("{name} --role operate -e {name}"))));
    own.run("machine add --containers --wait");
    own.run("machine add --on 0");
    assert_eq!(own.machine_ids(), ["0", "0/lxd/0"]);
    assert_has(own.run("events -e 0/lxd"), "(by acme)");
    assert!(other.machines().is_empty() && items(&other.json("env list")).len() == 1);
    assert_has(other.fails("machine remove 0/lxd/0"), "no machine");
    own.run("machine remove 0/lxd/0");
}
