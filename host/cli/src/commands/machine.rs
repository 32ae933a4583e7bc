use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result, bail};
use hostler_model::api::{
    Accepted, Hold, HoldMachines, MAX_PAGE, MachineDetail, MachinePage, MachineQuery, MachineView,
    RemoveMachines, RetryMachines, SetOptions,
};
use hostler_model::machine::Status;
use hostler_model::size::Mib;
use hostler_model::span::Span;
use hostler_model::text::{count, some_of};

use super::wait::{Goal, Waiting};
use super::{FEW, Session, machine_add, machine_ssh};
use crate::{inputs, output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Ask for machines
    Add(Box<machine_add::Options>),
    /// Remove machines, and terminate their instances
    Remove(Remove),
    /// List machines
    List {
        /// Only this environment
        #[arg(short, long, value_name = "ENV")]
        environment: Option<String>,
        /// Only this pool
        #[arg(long)]
        pool: Option<String>,
        /// Only this status: pending, starting, running, stopped, missing, removing or error
        #[arg(long, value_parser = status)]
        status: Option<Status>,
        /// Only this zone
        #[arg(long)]
        zone: Option<String>,
        /// Only those with this in their id, name, instance id or DNS name
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
    },
    /// Show all about one machine
    Show {
        #[arg(value_name = "ID")]
        machine: String,
    },
    /// Try machines again that the cloud refused
    Retry {
        /// Ids, names, or ranges such as 0-99 [default: all that were refused]
        #[arg(value_name = "ID")]
        machines: Vec<String>,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Give a machine's name, zone, ports and volumes to a new one, and remove it
    Replace {
        #[arg(value_name = "ID")]
        machine: String,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Change the provider's own options of a machine, such as a container's profiles
    Set {
        #[arg(value_name = "ID")]
        machine: String,
        /// Such as 'profiles=["default", "gpu"]'; repeatable
        #[arg(long, value_name = "KEY=VALUE", value_parser = inputs::pair, required_unless_present = "unset")]
        option: Vec<(String, String)>,
        /// Go back to the provider's default; repeatable
        #[arg(long, value_name = "KEY")]
        unset: Vec<String>,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Spare machines from shrinking, rolling and expiry
    Hold {
        /// Ids, names, or ranges such as 0-99
        #[arg(value_name = "ID", required = true)]
        machines: Vec<String>,
        /// Such as 2h [default: until released]
        #[arg(long = "for", value_name = "DURATION")]
        duration: Option<Span>,
        /// End the hold
        #[arg(long, conflicts_with = "duration")]
        release: bool,
    },
    /// Log in to a machine, or run a command on it
    Ssh(machine_ssh::Options),
    /// Print a machine's DNS name
    DnsName {
        #[arg(value_name = "ID")]
        machine: String,
    },
}

#[derive(clap::Args)]
pub struct Remove {
    /// Ids, names, or ranges such as 0-99
    #[arg(value_name = "ID", required = true)]
    machines: Vec<String>,
    /// Leave the instances running, no longer managed
    #[arg(long)]
    keep_instance: bool,
    /// Remove their containers first, or else forget them now; Hostler still keeps trying to terminate their instances
    #[arg(long)]
    force: bool,
    /// Lower their pools' counts, so that they are not replaced
    #[arg(long)]
    shrink: bool,
    /// Do not ask, however many there are
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    waiting: Waiting,
}

fn status(text: &str) -> Result<Status, String> {
    let choices = "choose from pending, starting, running, stopped, missing, removing and error";
    text.trim().parse().map_err(|_| choices.into())
}

impl Session {
    pub(super) async fn machine(&self, command: Command) -> Result<()> {
        match command {
            Command::Add(options) => self.add(*options).await,
            Command::Remove(options) => self.remove(options).await,
            Command::List { environment, pool, status, zone, search } => {
                self.list(MachineQuery {
                    environment,
                    pool,
                    status,
                    zone,
                    search,
                    after: None,
                    limit: Some(MAX_PAGE),
                })
                .await
            }
            Command::Show { machine } => self.show(&self.detail(&machine).await?, describe),
            Command::Retry { machines, waiting } => {
                let accepted = self.client.post(&["retries"], &RetryMachines { machines }).await?;
                self.see_through("Retrying", &accepted, &waiting).await
            }
            Command::Replace { machine, waiting } => {
                let accepted = self.client.create(&["machines", &machine, "replace"], &()).await?;
                self.see_through("Replacing it with", &accepted, &waiting).await
            }
            Command::Set { machine, option, unset, waiting } => {
                let mut options = inputs::options(option)?;
                options.extend(unset.into_iter().map(|key| (key, serde_json::Value::Null)));
                let accepted = self
                    .client
                    .post(&["machines", &machine, "options"], &SetOptions { options })
                    .await?;
                self.announce("Changing", &accepted)?;
                if waiting.wait {
                    self.reach(&Goal::machines(&accepted.machines), waiting.timeout).await?;
                    if let Some(refusal) = self.detail(&machine).await?.options_refusal {
                        bail!(refusal);
                    }
                    self.tell("Done.")?;
                }
                Ok(())
            }
            Command::Hold { machines, duration, release } => {
                let request = HoldMachines { machines, hold: Hold { duration, release } };
                let accepted: Accepted = self.client.post(&["holds"], &request).await?;
                let verb = if release { "Released" } else { "Holding" };
                self.show(&accepted, |accepted| {
                    format!("{verb} {}.", output::machines(&accepted.machines))
                })
            }
            Command::Ssh(options) => self.ssh(options).await,
            Command::DnsName { machine: word } => {
                let machine = self.detail(&word).await?.machine;
                let why = machine.message.map(|message| format!(": {message}")).unwrap_or_default();
                let nameless =
                    format!("machine {word} has no DNS name; it is {}{why}", machine.status);
                self.show(&machine.dns_name.context(nameless)?, String::clone)
            }
        }
    }

    pub(super) async fn detail(&self, machine: &str) -> Result<MachineDetail> {
        self.client.get(&["machines", machine], &()).await
    }

    fn announce(&self, verb: &str, accepted: &Accepted) -> Result<()> {
        self.show(accepted, |accepted| {
            format!("{verb} {}.", output::machines(&accepted.machines))
        })?;
        output::notes(&accepted.notes);
        Ok(())
    }

    /// Says what was accepted and, if asked, waits for it.
    pub(super) async fn see_through(
        &self,
        verb: &str,
        accepted: &Accepted,
        waiting: &Waiting,
    ) -> Result<()> {
        self.announce(verb, accepted)?;
        if waiting.wait {
            let progress = self.reach(&Goal::machines(&accepted.machines), waiting.timeout).await?;
            let left =
                Some(&progress.counts).filter(|counts| !counts.is_empty()).map(output::counts);
            self.tell(left.map_or("Done.".into(), |counts| format!("Done: {counts}.")))?;
        }
        Ok(())
    }

    async fn remove(
        &self,
        Remove { machines, keep_instance, force, shrink, yes, waiting }: Remove,
    ) -> Result<()> {
        let mut request = RemoveMachines { machines, keep_instance, force, shrink, dry_run: !yes };
        if !yes {
            let Accepted { machines, count, .. } =
                self.client.post(&["removals"], &request).await?;
            if count > FEW {
                let fate = if keep_instance { "stop managing" } else { "terminate" };
                output::confirm(&format!(
                    "remove {} and {fate} their instances",
                    output::machines(&machines)
                ))?;
            }
            // Exactly those that were shown, whatever has been added to a range since.
            (request.machines, request.dry_run) = (vec![machines.to_string()], false);
        }
        let accepted = self.client.post(&["removals"], &request).await?;
        let verb = if keep_instance {
            "Leaving the instances running, and forgetting"
        } else {
            "Removing"
        };
        self.see_through(verb, &accepted, &waiting).await
    }

    async fn list(&self, mut query: MachineQuery) -> Result<()> {
        let mut page: MachinePage = self.client.get(&["machines"], &query).await?;
        if self.json {
            let mut out = BufWriter::new(io::stdout());
            self.write_machines(&mut out, page, query).await?;
            writeln!(out)?;
            return Ok(out.flush()?);
        }
        if page.machines.is_empty() {
            return self.tell("No machines.");
        }
        loop {
            self.tell(table(&page.machines))?;
            query.after = page.next;
            if query.after.is_none() {
                return Ok(());
            }
            page = self.client.get(&["machines"], &query).await?;
        }
    }

    /// Writes this page and all that follow as one JSON array, a machine on each line.
    pub(super) async fn write_machines(
        &self,
        out: &mut impl Write,
        mut page: MachinePage,
        mut query: MachineQuery,
    ) -> Result<()> {
        let mut separator = "\n";
        write!(out, "[")?;
        loop {
            for machine in &page.machines {
                write!(
                    out,
                    "{}{}",
                    std::mem::replace(&mut separator, ",\n"),
                    serde_json::to_string(machine)?
                )?;
            }
            (query.after, query.limit) = (page.next, Some(MAX_PAGE));
            if query.after.is_none() {
                return Ok(write!(out, "\n]")?);
            }
            page = self.client.get(&["machines"], &query).await?;
        }
    }
}

fn message(machine: &MachineView) -> String {
    machine
        .message
        .as_ref()
        .map(|message| output::with_until(message, machine.until))
        .unwrap_or_default()
}

pub fn table(machines: &[MachineView]) -> String {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let row = |one: &MachineView| {
        [
            if one.host.is_some() { format!("└ {}", one.id) } else { one.id.to_string() },
            text(&one.name),
            one.environment.clone(),
            text(&one.pool),
            one.status.to_string() + if one.held_until.is_some() { " (held)" } else { "" },
            one.agent.as_ref().map(|agent| agent.state.to_string()).unwrap_or_default(),
            text(&one.instance_id),
            text(&one.instance_type),
            text(&one.zone),
            text(&one.dns_name),
            message(one),
        ]
    };
    let header = [
        "ID",
        "NAME",
        "ENVIRONMENT",
        "POOL",
        "STATUS",
        "AGENT",
        "INSTANCE",
        "TYPE",
        "ZONE",
        "DNS NAME",
        "MESSAGE",
    ];
    let mut nested: Vec<_> = machines.iter().collect();
    nested.sort_by_key(|one| (one.host.unwrap_or(one.id), one.id));
    output::table(header, nested.into_iter().map(row))
}

fn describe(detail: &MachineDetail) -> String {
    let machine = &detail.machine;
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let hardware = machine.hardware.as_ref().map(|has| {
        let disk =
            has.root_disk_mib.map(|mib| format!(", {} root disk", Mib(mib))).unwrap_or_default();
        let gpus =
            if has.gpus > 0 { format!(", {}", count(has.gpus, "GPU")) } else { String::new() };
        format!(
            "{}, {}, {} memory{disk}{gpus}",
            has.arch,
            count(has.cores, "core"),
            Mib(has.memory_mib)
        )
    });
    let addresses = machine.addresses.iter().map(|one| format!("{} ({})", one.ip, one.scope));
    let fields = [
        ("id", machine.id.to_string()),
        ("name", text(&machine.name)),
        ("environment", machine.environment.clone()),
        ("status", machine.status.to_string()),
        ("message", message(machine)),
        ("pool", text(&machine.pool)),
        (
            "agent",
            machine
                .agent
                .as_ref()
                .map(|one| format!("{} {}", one.state, text(&one.status)))
                .unwrap_or_default(),
        ),
        ("expires", machine.expires_at.map(output::local_time).unwrap_or_default()),
        (
            "held until",
            machine
                .held_until
                .map(|at| {
                    if at == jiff::Timestamp::MAX {
                        "released".into()
                    } else {
                        output::local_time(at)
                    }
                })
                .unwrap_or_default(),
        ),
        ("life", machine.life.to_string()),
        ("instance", text(&machine.instance_id)),
        ("type", text(&machine.instance_type) + if machine.spot { " (spot)" } else { "" }),
        ("hardware", text(&hardware)),
        ("zone", text(&machine.zone)),
        ("dns name", text(&machine.dns_name)),
        ("addresses", some_of(addresses, 20)),
        ("volumes", some_of(&machine.volumes, 20)),
        (
            "hosts",
            machine
                .agent
                .iter()
                .flat_map(|one| &one.container_types)
                .map(|all| some_of(all, 8))
                .collect(),
        ),
        ("own ports", some_of(detail.ports.rules(), 20)),
        ("image", detail.image.clone()),
        ("constraints", detail.constraints.to_string()),
        ("tags", some_of(detail.tags.iter().map(|(key, value)| format!("{key}={value}")), 50)),
        (
            "options",
            some_of(detail.options.iter().map(|(key, value)| format!("{key}={value}")), 50),
        ),
        ("launch", text(&detail.nonce)),
        ("created", output::local_time(machine.created_at)),
    ];
    let known = fields.into_iter().filter(|(_, value)| !value.is_empty());
    output::table(["", ""], known.map(|(name, value)| [name.into(), value]))
}
