//! Tests through the real binary and real components, against clouds on loopback.

mod api;
mod cli;
mod configuration;
mod contract;
mod duplicates;
mod ec2;
mod keystone;
mod leaks;
mod openstack;
mod ports;
mod sandbox;
mod stuck;
mod support;
mod throttling;
mod wrong_deletion;
