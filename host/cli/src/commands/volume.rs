use anyhow::Result;
use hostler_model::api::{
    AttachVolume, CreateVolume, DetachVolume, MAX_PAGE, RemoveVolume, VolumePage, VolumeQuery,
    VolumeView,
};
use hostler_model::size::Mib;
use hostler_model::volume::VolumeStatus;

use super::Session;
use super::wait::{Goal, Waiting};
use crate::{inputs, output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Ask for a volume; creating a name twice makes one
    Create(Create),
    /// Attach a volume to a machine in its zone
    Attach {
        name: String,
        #[arg(value_name = "ID")]
        machine: String,
        #[arg(long)]
        read_only: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Detach a volume, and keep it; unmount it first
    Detach {
        name: String,
        /// Do not wait for the machine to let go; unwritten data is lost
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Delete a volume and its data
    Remove {
        name: String,
        /// Forget it now; Hostler still deletes it once it sees it free
        #[arg(long)]
        force: bool,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// List volumes
    List {
        /// Only this environment
        #[arg(short, long, value_name = "ENV")]
        environment: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Create {
    name: String,
    /// Such as 10G
    #[arg(long)]
    size: Mib,
    /// Create it in this machine's zone once that runs, and attach it
    #[arg(long, value_name = "ID")]
    machine: Option<String>,
    #[arg(long, requires = "machine")]
    read_only: bool,
    /// [default: the machine's, or the only one]
    #[arg(short, long, value_name = "ENV")]
    environment: Option<String>,
    /// [default: the machine's, or the one with the most machines]
    #[arg(long)]
    zone: Option<String>,
    /// One of the provider's own options, such as type=io2; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = inputs::pair)]
    option: Vec<(String, String)>,
    #[command(flatten)]
    waiting: Waiting,
}

fn table(volumes: &[VolumeView]) -> String {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let row = |one: &VolumeView| {
        let how = if one.read_only { " (read-only)" } else { "" };
        [
            one.name.clone(),
            one.environment.clone(),
            one.status.to_string(),
            Mib(one.size_mib).to_string(),
            text(&one.zone),
            text(&one.volume_id),
            one.machine.map(|id| format!("{id}{how}")).unwrap_or_default(),
            text(&one.device_name),
            text(&one.device_link),
            text(&one.message),
        ]
    };
    let header = [
        "NAME",
        "ENVIRONMENT",
        "STATUS",
        "SIZE",
        "ZONE",
        "VOLUME",
        "MACHINE",
        "DEVICE",
        "LINK",
        "MESSAGE",
    ];
    output::table(header, volumes.iter().map(row))
}

fn sentence(volume: &VolumeView) -> String {
    let state = match (volume.status, volume.machine) {
        (VolumeStatus::Removing, _) => "being removed".into(),
        (VolumeStatus::Error, _) => "in error".into(),
        (status @ (VolumeStatus::Attaching | VolumeStatus::Attached), Some(id)) => {
            format!("{status} to machine {id}")
        }
        (status, _) => status.to_string(),
    };
    let link = volume.device_link.as_ref().filter(|_| volume.status == VolumeStatus::Attached);
    let link = link.map(|link| format!(" at {link}")).unwrap_or_default();
    let why = volume.message.as_ref().filter(|_| volume.status != VolumeStatus::Removing);
    format!(
        "Volume {} is {state}{link}{}.",
        volume.name,
        why.map(|why| format!(": {why}")).unwrap_or_default()
    )
}

impl Session {
    pub(super) async fn volume(&self, command: Command) -> Result<()> {
        let (volume, waiting): (VolumeView, _) = match command {
            Command::List { environment } => return self.list_volumes(environment).await,
            Command::Create(Create {
                name,
                size,
                machine,
                read_only,
                environment,
                zone,
                option,
                waiting,
            }) => {
                let options = inputs::options(option)?;
                let request =
                    CreateVolume { name, size, machine, read_only, environment, zone, options };
                (self.client.create(&["volumes"], &request).await?, waiting)
            }
            Command::Attach { name, machine, read_only, waiting } => {
                let request = AttachVolume { machine, read_only };
                (self.client.post(&["volumes", &name, "attach"], &request).await?, waiting)
            }
            Command::Detach { name, force, waiting } => (
                self.client.post(&["volumes", &name, "detach"], &DetachVolume { force }).await?,
                waiting,
            ),
            Command::Remove { name, force, yes, waiting } => {
                if !yes {
                    let VolumeView { name, size_mib, .. } =
                        self.client.get(&["volumes", &name], &()).await?;
                    output::confirm(&format!(
                        "delete volume {name} ({}) and all its data",
                        Mib(size_mib)
                    ))?;
                }
                (
                    self.client
                        .post(&["volumes", &name, "remove"], &RemoveVolume { force })
                        .await?,
                    waiting,
                )
            }
        };
        if !waiting.wait {
            return self.show(&volume, sentence);
        }
        self.reach(&Goal::volume(&volume.name), waiting.timeout).await?;
        if volume.removing {
            return self.show(&volume, |volume| format!("Volume {} is gone.", volume.name));
        }
        self.show(&self.client.get(&["volumes", &volume.name], &()).await?, sentence)
    }

    async fn list_volumes(&self, environment: Option<String>) -> Result<()> {
        let (mut query, mut all) =
            (VolumeQuery { environment, after: None, limit: Some(MAX_PAGE) }, Vec::new());
        loop {
            let page: VolumePage = self.client.get(&["volumes"], &query).await?;
            all.extend(page.volumes);
            query.after = page.next;
            if query.after.is_none() {
                return self.show(&all, |all| {
                    if all.is_empty() { "No volumes.".into() } else { table(all) }
                });
            }
        }
    }
}
