//! HTTP for tests that are not async.

use std::sync::{Arc, LazyLock};

use axum::extract::Request;
use axum::http::Response;
use axum::http::request::Parts;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// A server on loopback. Its handler may block.
pub struct Server {
    pub url: String,
    task: JoinHandle<std::io::Result<()>>,
}

impl Server {
    pub fn start(
        handler: impl Fn(Parts, Vec<u8>) -> Response<String> + Send + Sync + 'static,
    ) -> Self {
        let handler = Arc::new(handler);
        let router = axum::Router::new().fallback(async move |request: Request| {
            let (head, body) = request.into_parts();
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
            spawn_blocking(move || handler(head, body.into())).await.unwrap()
        });
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        Self { url, task: RUNTIME.spawn(axum::serve(listener, router).into_future()) }
    }
}

impl Server {
    /// The same server behind TLS, and its self-signed certificate.
    pub fn with_tls(&self) -> (Self, String) {
        let signed = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let key = signed.signing_key.serialize_der().try_into().unwrap();
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![signed.cert.der().clone()], key);
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let behind = self.url.trim_start_matches("http://").to_owned();
        let task = RUNTIME.spawn(async move {
            loop {
                let (handshake, behind) =
                    (acceptor.accept(listener.accept().await?.0), behind.clone());
                tokio::spawn(async move {
                    copy_bidirectional(
                        &mut handshake.await?,
                        &mut TcpStream::connect(behind).await?,
                    )
                    .await
                });
            }
        });
        (Self { url, task }, signed.cert.pem())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub fn request(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: impl ToString,
) -> Response<String> {
    RUNTIME.block_on(async {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let mut request = client.request(method.parse().unwrap(), url).body(body.to_string());
        if !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type")) {
            request = request.header("content-type", "application/json");
        }
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let reply = request.send().await.unwrap();
        let mut whole = Response::new(String::new());
        (*whole.status_mut(), *whole.headers_mut()) = (reply.status(), reply.headers().clone());
        *whole.body_mut() = reply.text().await.unwrap();
        whole
    })
}
