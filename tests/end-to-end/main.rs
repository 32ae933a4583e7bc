//! Tests through the real binary and real components, against clouds on loopback.

mod api;
mod check_in;
mod cli;
mod configuration;
mod contract;
mod duplicates;
mod ec2;
mod keystone;
mod leaks;
mod lifetimes;
mod openstack;
mod pools;
mod ports;
mod sandbox;
mod stuck;
mod support;
mod throttling;
mod tools;
mod wrong_deletion;
