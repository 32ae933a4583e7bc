//! The API's socket.

mod connections;
mod tls;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hostler_model::config::ServerConfig;
use hostler_server::{Api, Host};
use hostler_store::Store;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::home::{ClientFile, Home};
use tls::{Files, Tls};

const REQUEST_GRACE: Duration = Duration::from_secs(5);

pub struct Listening {
    /// None while there is no good configuration. The API then takes any free port on loopback,
    /// so that `hostler status` can say what is wrong.
    asked: Option<SocketAddr>,
    address: SocketAddr,
    api: Api,
    token: String,
    tls: Option<Tls>,
    /// What new connections get.
    acceptor: watch::Sender<Option<TlsAcceptor>>,
    task: JoinHandle<()>,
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
        let token =
            earlier.filter(|token| token.len() >= 32).unwrap_or_else(hostler_server::new_secret);
        Self::start(home, Api::new(store, host, &token), token, config).await
    }

    async fn start(
        home: &Home,
        api: Api,
        token: String,
        config: Option<&ServerConfig>,
    ) -> Result<Self> {
        api.limits.set_rate(config.and_then(|config| config.requests_per_second));
        let tls = Files::read(home, config)?.map(|files| files.load(home)).transpose()?;
        let asked = config.map(|config| config.listen);
        let wanted = asked.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
        let listener = TcpListener::bind(wanted).await;
        let listener = listener
            .with_context(|| format!("cannot listen on {wanted} (`listen` under [server])"))?;
        let address = listener.local_addr()?;
        let (acceptor, current) = watch::channel(tls.as_ref().map(|tls| tls.acceptor.clone()));
        let router = hostler_server::router(&api);
        let task =
            tokio::spawn(connections::serve(listener, router, current, api.stopping.clone()));
        let listening = Self { asked, address, api, token, tls, acceptor, task };
        listening.publish(home)?;
        let tls = listening.tls.is_some();
        tracing::info!(%address, tls, home = %home.folder.display(), "listening");
        Ok(listening)
    }

    fn publish(&self, home: &Home) -> Result<()> {
        home.write_client_file(&self.client_file()).context("cannot write client.toml")
    }

    /// Listens anew, if the configuration asks for that, and takes up renewed certificates. After
    /// an error the last good ones stay.
    pub async fn follow(&mut self, home: &Home, config: Option<&ServerConfig>) -> Result<()> {
        if config.map(|config| config.listen) != self.asked {
            let mut api = self.api.clone();
            api.stopping = CancellationToken::new();
            let next = Self::start(home, api, self.token.clone(), config).await?;
            std::mem::replace(self, next).stop().await;
        }
        self.api.limits.set_rate(config.and_then(|config| config.requests_per_second));
        let files = Files::read(home, config)?;
        if files.as_ref() != self.tls.as_ref().map(|tls| &tls.files) {
            self.tls = files.map(|files| files.load(home)).transpose()?;
            self.acceptor.send_replace(self.tls.as_ref().map(|tls| tls.acceptor.clone()));
            self.publish(home)?;
            tracing::info!(tls = self.tls.is_some(), "the certificate has changed");
        }
        Ok(())
    }

    pub fn client_file(&self) -> ClientFile {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let certificate = self.tls.as_ref().map(|tls| tls.local_certificate.clone());
        let scheme = if certificate.is_some() { "https" } else { "http" };
        ClientFile { url: format!("{scheme}://{address}"), token: self.token.clone(), certificate }
    }

    pub async fn stop(mut self) {
        self.api.stopping.cancel();
        if tokio::time::timeout(REQUEST_GRACE, &mut self.task).await.is_err() {
            self.task.abort();
        }
    }
}
