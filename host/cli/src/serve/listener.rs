//! The API's socket.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::serve::ListenerExt;
use hostler_model::config::ServerConfig;
use hostler_server::{Api, Host};
use hostler_store::Store;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::home::{ClientFile, Home};

const REQUEST_GRACE: Duration = Duration::from_secs(5);

pub struct Listening {
    /// None while there is no good configuration. The API then takes any free port on loopback,
    /// so that `hostler status` can say what is wrong.
    asked: Option<SocketAddr>,
    address: SocketAddr,
    api: Api,
    task: JoinHandle<std::io::Result<()>>,
}

impl Listening {
    pub async fn first(
        home: &Home,
        store: Store,
        host: Arc<dyn Host>,
        config: Option<&ServerConfig>,
    ) -> Result<Self> {
        // The token lasts for as long as its file does.
        let earlier = home.read_client_file().ok().flatten().map(|file| file.token);
        let fresh = || format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
        let token = earlier.filter(|token| token.len() >= 32).unwrap_or_else(fresh);
        let api = Api { store, host, token: token.into(), stopping: CancellationToken::new() };
        Self::start(home, api, config).await
    }

    async fn start(home: &Home, api: Api, config: Option<&ServerConfig>) -> Result<Self> {
        let asked = config.map(|config| config.listen);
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

    /// Listens anew, if the configuration asks for that.
    pub async fn follow(&mut self, home: &Home, config: Option<&ServerConfig>) -> Result<()> {
        if config.map(|config| config.listen) != self.asked {
            let api = Api { stopping: CancellationToken::new(), ..self.api.clone() };
            std::mem::replace(self, Self::start(home, api, config).await?).stop().await;
        }
        Ok(())
    }

    pub fn client_file(&self) -> ClientFile {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        ClientFile { url: format!("http://{address}"), token: self.api.token.to_string() }
    }

    pub async fn stop(mut self) {
        self.api.stopping.cancel();
        if tokio::time::timeout(REQUEST_GRACE, &mut self.task).await.is_err() {
            self.task.abort();
        }
    }
}
