//! `hostler serve`: the store, the sandbox, the provisioner and the API, wired together.

pub mod log;
mod providers;
mod reload;

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::serve::ListenerExt;
use hostler_server::Api;
use hostler_store::{Location, Store};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::home::{ClientFile, Home};
use reload::Reloader;

const RELOAD_EVERY: Duration = Duration::from_millis(500);
const REQUEST_GRACE: Duration = Duration::from_secs(5);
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
    _lock: File,
}

impl Server {
    pub async fn start(home: Home) -> Result<Self> {
        home.create()?;
        let lock = home.lock()?;
        let database = Location::File(home.database()?);
        let store = Store::open(database.clone()).await.with_context(|| database.to_string())?;
        let reloader = Reloader::new(home.clone(), store.clone())?;
        reloader.reload().await;

        // The token lasts for as long as its file does.
        let earlier = home.read_client_file().ok().flatten().map(|file| file.token);
        let fresh = || format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
        let token = earlier.filter(|token| token.len() >= 32).unwrap_or_else(fresh);
        let api = Api {
            store: store.clone(),
            host: Arc::new(reloader.clone()),
            token: token.into(),
            stopping: CancellationToken::new(),
        };
        match Listening::start(&home, api, reloader.listen()).await {
            Ok(listening) => Ok(Self { home, store, reloader, listening, _lock: lock }),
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
        let wanted = self.reloader.listen();
        if wanted == self.listening.asked {
            return self.reloader.report_listener(None);
        }
        let api = Api { stopping: CancellationToken::new(), ..self.listening.api.clone() };
        match Listening::start(&self.home, api, wanted).await {
            Ok(listening) => std::mem::replace(&mut self.listening, listening).stop().await,
            Err(error) => self.reloader.report_listener(Some(format!("{error:#}"))),
        }
    }

    pub async fn stop(self) {
        self.listening.stop().await;
        self.reloader.stop().await;
        self.store.close().await;
    }
}

struct Listening {
    /// None while there is no good configuration. The API then takes any free port on loopback,
    /// so that `hostler status` can say what is wrong.
    asked: Option<SocketAddr>,
    address: SocketAddr,
    api: Api,
    task: JoinHandle<std::io::Result<()>>,
}

impl Listening {
    async fn start(home: &Home, api: Api, asked: Option<SocketAddr>) -> Result<Self> {
        let wanted = asked.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
        let listener = TcpListener::bind(wanted).await;
        let listener = listener
            .with_context(|| format!("cannot listen on {wanted} (`listen` under [server])"))?;
        let address = listener.local_addr()?;
        let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
        let serving = axum::serve(listener, hostler_server::router(api.clone()));
        let serving = serving.with_graceful_shutdown(api.stopping.clone().cancelled_owned());
        let listening = Self { asked, address, api, task: tokio::spawn(serving.into_future()) };
        home.write_client_file(&listening.client_file()).context("cannot write client.toml")?;
        tracing::info!(%address, home = %home.folder.display(), "listening");
        Ok(listening)
    }

    fn client_file(&self) -> ClientFile {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        ClientFile { url: format!("http://{address}"), token: self.api.token.to_string() }
    }

    async fn stop(mut self) {
        self.api.stopping.cancel();
        if tokio::time::timeout(REQUEST_GRACE, &mut self.task).await.is_err() {
            self.task.abort();
        }
    }
}
