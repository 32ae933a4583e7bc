//! Single machines that expire, are held, or are replaced.

use hostler_model::ids::MachineId;
use hostler_store::Store;
use jiff::{SignedDuration, Timestamp};

use crate::support::{Host, RUNTIME, assert_has, eventually};

#[test]
fn a_machine_goes_when_its_time_is_up_unless_it_is_held() {
    let host = Host::dummy("");
    host.run("env pause demo");
    host.run("machine add -n 3 --ttl 1s");
    host.run("machine hold 1");
    host.run("env resume demo");
    eventually("two expired", || host.machine_ids() == ["1"]);
    host.run("machine replace 1");
    host.settle();
    assert_eq!(host.machine_ids(), ["3"]);
    host.run("machine hold 3 --release");
    eventually("the last expired", || host.machines().is_empty());
}

#[test]
fn after_a_day_down_machines_do_not_expire_all_at_once() {
    let mut host = Host::dummy("audit-interval = '1h'");
    host.run("machine add -n 20 --ttl 2h --wait");
    host.terminate();
    RUNTIME.block_on(async {
        let store = Store::open(&host.path("hostler.db")).await.unwrap();
        let selection = [("demo".into(), (0..20).map(MachineId).collect())].into();
        let yesterday = Timestamp::now() - SignedDuration::from_hours(22);
        let order = store.change_machines(&selection, false, |ledger, id| {
            ledger.machines.get_mut(&id).unwrap().expires_at = Some(yesterday);
            Ok(())
        });
        order.await.unwrap().unwrap().commit().await.unwrap();
    });
    host.start();
    eventually("a tenth went", || host.machines().len() == 18);
    host.settle();
    assert_has(host.run("status"), "a tenth at a time");
    assert_eq!(host.count("running"), 18);
}

#[test]
fn a_replacement_has_the_name_zone_and_ports() {
    let host = Host::dummy("");
    host.run("machine add --wait");
    host.run("machine add --name db --tag role=db --wait");
    host.run("port open db 5432 --from 10.0.0.0/8");
    let old = host.machine("db");
    host.run("machine remove 0");
    host.run("machine replace db");
    host.settle();
    let new = host.machine("db");
    assert_eq!(host.machine_ids(), ["2"]);
    assert_ne!(new["instance_id"], old["instance_id"]);
    assert!(["zone", "ports", "tags"].iter().all(|key| new[key] == old[key]), "{new}");
}
