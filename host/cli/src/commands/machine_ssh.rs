use std::io::Write;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use hostler_model::api::{MachineDetail, PortsQuery, PortsView};
use hostler_model::ids::MachineId;
use hostler_model::machine::Status;
use hostler_model::ports::PortRequest;
use hostler_model::text::some_of;
use tempfile::NamedTempFile;

use super::{Session, inventory};
use crate::output;

/// What ssh exits with when it fails itself, and not the command.
const SSH_FAILED: i32 = 255;

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_name = "ID")]
    machine: String,
    /// [default: the usual one of the machine's image]
    #[arg(short = 'l', long)]
    user: Option<String>,
    /// The same for a container's host, which is jumped through
    #[arg(long, value_name = "USER")]
    host_user: Option<String>,
    /// A private key, as for ssh
    #[arg(short, long, value_name = "FILE")]
    identity: Option<String>,
    /// Use the private address
    #[arg(long)]
    private: bool,
    /// Try even though Hostler has not opened port 22, as where a group of your own does
    #[arg(long)]
    force: bool,
    /// A command to run
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<String>,
}

fn usual_user(image: &str) -> Option<&'static str> {
    let users = [("ubuntu", "ubuntu"), ("amazon", "ec2-user"), ("al@", "ec2-user")];
    users
        .into_iter()
        .find(|(start, _)| image.to_lowercase().starts_with(start))
        .map(|(_, user)| user)
}

/// How ssh reaches one machine.
struct Login {
    /// Its arguments, up to the address.
    words: Vec<String>,
    sources: Vec<String>,
    host: Option<MachineId>,
    _known_hosts: NamedTempFile,
}

impl Session {
    /// Where port 22 is open from, as far as Hostler has opened it.
    async fn ssh_sources(&self, machine: &str) -> Result<Vec<String>> {
        let query = PortsQuery { machine: Some(machine.into()), ..PortsQuery::default() };
        let (views, ssh): (Vec<PortsView>, PortRequest) =
            (self.client.get(&["ports"], &query).await?, "22".parse()?);
        Ok(views
            .iter()
            .flat_map(|view| view.rules.letting_in(&ssh))
            .map(|rule| rule.source.to_string())
            .collect())
    }

    async fn login(&self, word: &str, user: Option<&str>, options: &Options) -> Result<Login> {
        let MachineDetail { machine, image, ssh_host_keys, manages_ports, .. } =
            self.detail(word).await?;
        ensure!(machine.status == Status::Running, "machine {word} is {}", machine.status);
        let address = inventory::address(&machine, options.private)
            .with_context(|| format!("machine {word} has no such address"))?;
        let sources = if manages_ports { self.ssh_sources(word).await? } else { Vec::new() };
        if manages_ports && sources.is_empty() && !options.force {
            bail!(
                "port 22 of machine {word} is closed; open it with `hostler port open {word} 22 --from YOUR_ADDRESS`"
            );
        }

        // Addresses are reused, so a host key is remembered by the instance's id.
        let alias = machine
            .instance_id
            .unwrap_or_default()
            .replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let (mut words, mut known) =
            (vec![format!("-oHostKeyAlias={alias}")], NamedTempFile::new()?);
        if !ssh_host_keys.is_empty() {
            ssh_host_keys.iter().try_for_each(|key| writeln!(known, "{alias} {key}"))?;
            words.push(format!("-oUserKnownHostsFile=\"{}\"", known.path().display()));
            words.push("-oStrictHostKeyChecking=yes".into());
        }
        for (flag, value) in
            [("-l", user.or(usual_user(&image))), ("-i", options.identity.as_deref())]
        {
            words.extend(value.into_iter().flat_map(|value| [flag.into(), value.into()]));
        }
        words.extend(["--".into(), address]);
        Ok(Login { words, sources, host: machine.host, _known_hosts: known })
    }

    pub(super) async fn ssh(&self, options: Options) -> Result<()> {
        let login = self.login(&options.machine, options.user.as_deref(), &options).await?;
        let (mut ssh, mut jump) = (Command::new("ssh"), None);
        // A container's address means something only on its host.
        if let Some(host) = login.host {
            let outer =
                self.login(&host.to_string(), options.host_user.as_deref(), &options).await?;
            let words = shlex::try_join(outer.words.iter().map(String::as_str))?;
            ssh.arg(format!("-oProxyCommand=ssh -W '[%h]:%p' {}", words.replace('%', "%%")));
            jump = Some(outer);
        }
        let code = ssh
            .args(&login.words)
            .args(&options.command)
            .status()
            .context("cannot run ssh")?
            .code();
        let sources = &jump.as_ref().unwrap_or(&login).sources;
        if code == Some(SSH_FAILED) && !sources.is_empty() {
            output::notes(&[format!("port 22 is open from {}", some_of(sources, 10))]);
        }
        drop((login, jump));
        std::process::exit(code.unwrap_or(SSH_FAILED))
    }
}
