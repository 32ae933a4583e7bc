//! Tests through the real binary and real components, against clouds on loopback.

mod api;
mod cli;
mod configuration;
mod duplicates;
mod ec2;
mod leaks;
mod ports;
mod sandbox;
mod stuck;
mod support;
mod throttling;
mod wrong_deletion;
