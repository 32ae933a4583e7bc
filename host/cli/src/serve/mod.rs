//! `hostler serve`: the store, the sandbox, the provisioner and the API, wired together.

pub mod database;
mod listener;
pub mod log;
mod providers;
mod reload;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hostler_store::Store;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;

use crate::home::{ClientFile, Home};
use listener::Listening;
use reload::Reloader;

const RELOAD_EVERY: Duration = Duration::from_millis(500);
const DEFAULT_LOG: &str = "warn,hostler=info,aws_config=error,sqlx=error";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    log: log::Options,
}

pub async fn run(home: Home, options: &Options) -> Result<()> {
    options.log.start(DEFAULT_LOG)?;
    let mut stop = std::pin::pin!(stop_signal()?);
    let mut server = Server::start(home).await?;
    loop {
        tokio::select! {
            () = &mut stop => break,
            () = tokio::time::sleep(RELOAD_EVERY) => server.reload().await,
        }
        if server.reloader.awaits_other_database().await {
            let home = server.home.clone();
            server.stop().await;
            server = Server::start(home).await?;
        }
    }
    tracing::info!("stopping");
    server.stop().await;
    tracing::info!("stopped");
    Ok(())
}

/// Listens from the moment it is called.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

pub struct Server {
    home: Home,
    store: Store,
    reloader: Reloader,
    listening: Listening,
    history: JoinHandle<()>,
    _lock: File,
}

impl Server {
    pub async fn start(home: Home) -> Result<Self> {
        home.create()?;
        let lock = home.lock()?;
        // The reloader reports a file that is refused.
        let url = database::configured(&home).ok().flatten();
        let (store, _) = database::open(&home, url.clone()).await?;
        database::set_aside_the_homes_own(&home, &store).await?;
        let reloader = Reloader::new(home.clone(), store.clone(), url)?;
        reloader.reload().await;
        match Listening::first(
            &home,
            store.clone(),
            Arc::new(reloader.clone()),
            reloader.server().as_ref(),
        )
        .await
        {
            Ok(listening) => {
                let history = tokio::spawn(hostler_server::keep_history(store.clone()));
                Ok(Self { home, store, reloader, listening, history, _lock: lock })
            }
            Err(error) => {
                reloader.stop().await;
                Err(error)
            }
        }
    }

    pub fn client_file(&self) -> ClientFile {
        self.listening.client_file()
    }

    async fn reload(&mut self) {
        self.reloader.reload().await;
        let followed = self.listening.follow(&self.home, self.reloader.server().as_ref()).await;
        self.reloader.report_listener(followed.err().map(|error| format!("{error:#}")));
    }

    pub async fn stop(self) {
        self.history.abort();
        self.listening.stop().await;
        self.reloader.stop().await;
        self.store.close().await;
    }
}
