use std::path::{Path, PathBuf};

use anyhow::Result;
use hostler_model::api::{Accepted, AddMachines};
use hostler_model::ports::PortRequest;
use hostler_model::span::Span;
use hostler_model::spec::Spot;
use hostler_model::volume::VolumeSpec;

use super::Session;
use super::wait::Waiting;
use crate::inputs::{self, pair, unique};

#[derive(clap::Args)]
pub struct Options {
    /// Where to start them [default: the only environment]
    #[arg(short, long, value_name = "ENV")]
    environment: Option<String>,
    /// How many
    #[arg(short = 'n', long, value_name = "N", default_value_t = 1)]
    count: u64,
    /// Serves wherever an id does; adding a name twice adds one machine
    #[arg(long)]
    name: Option<String>,
    /// Such as ubuntu@24.04, or the cloud's own name or id [default: the environment's]
    #[arg(long)]
    image: Option<String>,
    /// Such as "cores=2 mem=4G"; the keys are arch, cores, mem, root-disk, gpus, instance-type, zones and allocate-public-ip
    #[arg(long)]
    constraints: Vec<String>,
    /// Only this zone
    #[arg(long)]
    zone: Option<String>,
    /// Use spot capacity, which the cloud may take back: only, or prefer
    #[arg(long, value_name = "HOW", num_args = 0..=1, default_value = "no", default_missing_value = "only")]
    spot: Spot,
    /// Remove them this long from now, such as 2h
    #[arg(long)]
    ttl: Option<Span>,
    /// For cloud-init
    #[arg(long, value_name = "FILE")]
    user_data_file: Option<PathBuf>,
    /// A public key, or a file of them; repeatable
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    ssh_key: Vec<String>,
    /// Repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    tag: Vec<(String, String)>,
    /// One of the provider's own options, such as key-name=ops or 'security-groups=["vpn"]'; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    option: Vec<(String, String)>,
    /// Such as 443, or "22 from 203.0.113.0/24"; repeatable
    #[arg(long)]
    port: Vec<PortRequest>,
    /// A volume that each machine gets, and that dies with it, such as cache=100G; repeatable
    #[arg(long, value_name = "NAME=SIZE", value_parser = pair)]
    scratch_volume: Vec<(String, String)>,
    /// Set them up to host containers
    #[arg(long)]
    containers: bool,
    /// Make them containers on this machine
    #[arg(long, value_name = "MACHINE", conflicts_with = "containers")]
    on: Option<String>,
    #[command(flatten)]
    waiting: Waiting,
}

impl Session {
    pub(super) async fn add(&self, options: Options) -> Result<()> {
        let keys: Result<Vec<_>> =
            options.ssh_key.iter().map(|given| inputs::ssh_keys(given, Path::new(""))).collect();
        let scratch = unique("scratch volume", options.scratch_volume)?.into_iter();
        let scratch = scratch.map(|(name, size)| Ok((name, size.parse::<VolumeSpec>()?)));
        let request = AddMachines {
            environment: options.environment,
            count: Some(options.count),
            name: options.name,
            image: options.image,
            constraints: options.constraints.join(" ").parse()?,
            zone: options.zone,
            spot: options.spot,
            ttl: options.ttl,
            user_data: options
                .user_data_file
                .as_deref()
                .map(inputs::user_data)
                .transpose()?
                .unwrap_or_default(),
            ssh_keys: keys?.concat(),
            tags: unique("tag", options.tag)?,
            options: inputs::options(options.option)?,
            scratch_volumes: scratch.collect::<Result<_>>()?,
            containers: options.containers,
            on: options.on,
            ports: options.port,
        };
        let accepted: Accepted = self.client.create(&["machines"], &request).await?;
        let verb = if accepted.count == 0 { "Found" } else { "Added" };
        self.see_through(verb, &accepted, &options.waiting).await
    }
}
