//! The host's loop does the same on every bundled provider. `provider_check.rs` tries the
//! providers by themselves.

use crate::support::{Ec2Lab, Host, LxdLab, Project, text};

/// Through a crash, a removal, a change of size and the environment's end.
fn keeps_what_is_asked_for(host: &mut Host) {
    host.run("machine add --name single");
    host.apply("[pools.web]\ncount = 2\n");
    host.settle();
    let first = host.instance_ids();
    assert_eq!((first.len(), host.count("running")), (3, 3));

    host.crash_and_restart();
    host.settle();
    assert_eq!(host.instance_ids(), first);

    host.run("machine remove single");
    host.run("pool scale web 3");
    host.settle();
    let second = host.instance_ids();
    assert_eq!((host.count("running"), second.intersection(&first).count()), (3, 2));

    let name = text(&host.environment()["name"]);
    host.run(&format!("env destroy {name} --yes"));
    assert!(host.machines().is_empty());
}

#[test]
fn the_loop_runs_on_the_dummy() {
    keeps_what_is_asked_for(&mut Host::dummy(""));
}

#[test]
fn the_loop_runs_on_ec2() {
    let lab = Ec2Lab::up();
    keeps_what_is_asked_for(&mut lab.host(""));
    assert_eq!((lab.live(), lab.groups()), Default::default());
}

#[test]
#[ignore = "needs the OpenStack lab: make test-labs"]
fn the_loop_runs_on_openstack() {
    let project = Project::new();
    keeps_what_is_asked_for(&mut project.host(""));
    project.assert_empty();
}

#[test]
#[ignore = "needs root, for the LXD lab"]
fn the_loop_runs_on_lxd() {
    let lab = LxdLab::up();
    keeps_what_is_asked_for(&mut lab.host(""));
    assert_eq!(lab.instances().len(), 0);
}
