use std::collections::BTreeMap;

use anyhow::{Result, bail};
use hostler_model::api::{ChangePorts, PortsChanged, PortsQuery, PortsView};
use hostler_model::ports::{PortRequest, source};
use hostler_model::text::some_of;

use super::Session;
use super::wait::{Goal, Waiting};
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Open ports on a machine, or on every machine of a pool or an environment
    #[command(
        override_usage = "hostler port open (ID | --pool P | -e ENV) PORT... [--from CIDR] [--wait]"
    )]
    Open(Change),
    /// Close them again; with no --from, to every source
    #[command(
        override_usage = "hostler port close (ID | --pool P | -e ENV) PORT... [--from CIDR] [--wait]"
    )]
    Close(Change),
    /// List what is asked to be open
    List {
        /// Only what reaches this machine
        #[arg(value_name = "ID", conflicts_with = "environment")]
        machine: Option<String>,
        /// Only this environment
        #[arg(short, long, value_name = "ENV")]
        environment: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Change {
    /// A machine's id or name, unless --pool or -e is given; then ports such as 80, 8000-8100/udp or icmp
    #[arg(value_name = "ID, PORT", required = true)]
    words: Vec<String>,
    /// Every machine of this environment, now and later
    #[arg(short, long, value_name = "ENV")]
    environment: Option<String>,
    /// Every member of this pool, until its file is next applied
    #[arg(long, conflicts_with = "environment")]
    pool: Option<String>,
    /// An IPv4 or IPv6 network or address; repeatable [default: everywhere]
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    from: Vec<String>,
    #[command(flatten)]
    waiting: Waiting,
}

fn table(views: &[PortsView]) -> String {
    let mut rows = Vec::new();
    for PortsView { environment, pool, machines, rules } in views {
        let mut sources = BTreeMap::<_, Vec<_>>::new();
        rules
            .rules()
            .iter()
            .for_each(|rule| sources.entry(rule.ports).or_default().push(rule.source));
        let machines = machines
            .as_ref()
            .map(ToString::to_string)
            .or(pool.as_ref().map(|name| format!("pool {name}")))
            .unwrap_or("all".into());
        let row = |(ports, sources)| {
            [environment.clone(), machines.clone(), format!("{ports}"), some_of(sources, 1000)]
        };
        rows.extend(sources.into_iter().map(row));
    }
    if rows.is_empty() {
        "No port is open.".into()
    } else {
        output::table(["ENVIRONMENT", "MACHINES", "PORTS", "FROM"], rows)
    }
}

impl Session {
    pub(super) async fn port(&self, command: Command) -> Result<()> {
        match command {
            Command::Open(change) => self.change_ports(change, true).await,
            Command::Close(change) => self.change_ports(change, false).await,
            Command::List { machine, environment } => {
                let views: Vec<PortsView> =
                    self.client.get(&["ports"], &PortsQuery { environment, machine }).await?;
                self.show(&views, |views| table(views))
            }
        }
    }

    async fn change_ports(
        &self,
        Change { mut words, environment, pool, from, waiting }: Change,
        open: bool,
    ) -> Result<()> {
        let machine = (environment.is_none() && pool.is_none()).then(|| words.remove(0));
        if words.is_empty() {
            bail!(
                "name a machine, --pool P or -e ENV, and then the ports, as in `hostler port open 0 443`"
            );
        }
        let sources = from.iter().map(|text| source(text)).collect::<Result<Vec<_>, _>>()?;
        let mut ports = Vec::new();
        for word in
            words.iter().flat_map(|words| words.split(',')).filter(|word| !word.trim().is_empty())
        {
            let mut request: PortRequest = word.parse()?;
            request.sources.extend(&sources);
            ports.push(request);
        }
        let (open, close) = if open { (ports, Vec::new()) } else { (Vec::new(), ports) };
        let changed: PortsChanged = self
            .client
            .post(&["ports"], &ChangePorts { machine, pool, environment, open, close })
            .await?;
        self.show(&changed, |changed| table(std::slice::from_ref(&changed.ports)))?;
        output::notes(&changed.notes);
        if waiting.wait {
            self.reach(&Goal::environment(&changed.ports.environment, 0), waiting.timeout).await?;
        }
        Ok(())
    }
}
