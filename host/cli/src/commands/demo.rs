//! The real server and CLI, on the simulated cloud, in a folder that is deleted afterwards.

use anyhow::Result;
use clap::Parser;

use super::Session;
use crate::arguments::{Arguments, Command};
use crate::client::Client;
use crate::home::Home;
use crate::output::say;
use crate::serve::{self, Server};

const CONFIG: &str = r#"
[server]
listen = "127.0.0.1:0"

[environments.demo]
provider = "dummy"
settings = { boot-delay = "1s" }
"#;

#[derive(clap::Args)]
pub struct Options {
    /// How many machines to start
    #[arg(short = 'n', long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=1000))]
    count: u16,
}

pub async fn run(options: &Options) -> Result<()> {
    let folder = tempfile::Builder::new().prefix("hostler-demo-").tempdir()?;
    let home = Home::new(Some(folder.path().into()), None)?;
    std::fs::write(&home.config, CONFIG)?;
    say("Serving a simulated cloud, through the sandboxed `dummy` provider.")?;
    let server = Server::start(home).await?;
    let session = Session { client: Client::new(&server.client_file())?, json: false };
    let steps = async {
        let add = format!("machine add -n {} --wait", options.count);
        for step in [&add, "status", "env destroy demo --yes"] {
            say(format!("\n$ hostler {step}"))?;
            let typed = Arguments::try_parse_from(["hostler"].into_iter().chain(step.split(' ')))?;
            if let Command::Remote(command) = typed.command {
                session.run(command).await?;
            }
        }
        Ok(say("\nAll cleaned up. To begin for real: `hostler init`, then `hostler serve`.")?)
    };
    let interrupted = serve::stop_signal()?;
    let outcome = tokio::select! {
        outcome = steps => outcome,
        () = interrupted => Ok(()),
    };
    server.stop().await;
    outcome
}
