//! The one way from a guest's `wasi:http` to the network.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use hostler_egress::{Egress, Error as Refusal, MAX_REQUEST_BYTES};
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use tokio::sync::Semaphore;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks};

use crate::limits;
use crate::trace::Trace;

/// Puts faults into a provider's HTTP, to test how it takes them.
#[async_trait]
pub trait Interference: Send + Sync {
    /// The request is sent once this returns.
    async fn before_request(&self, method: &str);
    /// Asked once for each reply, with its request's method.
    fn loses_reply(&self, method: &str) -> bool;
}

type Done = Box<dyn Future<Output = Result<(), Error>> + Send>;

pub struct Gate {
    requests: u32,
    shared: Arc<Shared>,
}

struct Shared {
    environment: String,
    interference: Option<Arc<dyn Interference>>,
    egress: Option<Arc<Egress>>,
    turns: Semaphore,
    reply_bytes: AtomicUsize,
    last_failure: Mutex<Option<String>>,
}

impl Gate {
    pub fn new(
        environment: &str,
        egress: Option<Arc<Egress>>,
        interference: Option<Arc<dyn Interference>>,
    ) -> Self {
        let shared = Shared {
            environment: environment.into(),
            interference,
            egress,
            turns: Semaphore::new(limits::CONCURRENT_REQUESTS),
            reply_bytes: AtomicUsize::new(0),
            last_failure: Mutex::new(None),
        };
        Self { requests: 0, shared: Arc::new(shared) }
    }

    /// Whose call it is, for the log.
    pub fn environment(&self) -> &str {
        &self.shared.environment
    }

    /// Why the latest request failed, if it did. `wasi:http` can tell the guest only a code.
    pub fn last_failure(&self) -> Option<String> {
        self.shared.last_failure.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl Shared {
    async fn send(
        &self,
        request: Request<WasiBody>,
        number: u32,
    ) -> Result<Response<WasiBody>, Refusal> {
        let denied = |why: &str| Refusal::Denied(why.into());
        let egress = self.egress.as_ref().ok_or_else(|| denied("this call has no network"))?;
        let _turn = self.turns.acquire().await;
        if number > limits::REQUESTS
            || self.reply_bytes.load(Ordering::Relaxed) > limits::REPLY_BYTES
        {
            return Err(denied("the call has made too many requests, or fetched too much"));
        }
        let (head, body) = request.into_parts();
        let body = Limited::new(body, MAX_REQUEST_BYTES).collect().await;
        let body = body.map_err(|_| denied("the request's body is unfinished or too large"))?;
        let (method, request) = (head.method.clone(), Request::from_parts(head, body.to_bytes()));
        if let Some(interference) = &self.interference {
            interference.before_request(method.as_str()).await;
        }
        let trace = Trace::begin(&self.environment, &request);
        let mut outcome = egress.send(request).await;
        if outcome.is_ok()
            && self.interference.as_ref().is_some_and(|one| one.loses_reply(method.as_str()))
        {
            outcome = Err(Refusal::Lost("the reply was dropped on purpose".into()));
        }
        if let Some(trace) = trace {
            trace.end(&outcome);
        }
        let reply = outcome?;
        self.reply_bytes.fetch_add(reply.body().len(), Ordering::Relaxed);
        Ok(reply.map(|body| Full::new(body).map_err(Error::from).boxed_unsync()))
    }
}

impl WasiHttpHooks for Gate {
    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        _options: Option<RequestOptions>,
        _done: Done,
    ) -> Box<dyn Future<Output = Result<(Response<WasiBody>, Done), Error>> + Send> {
        self.requests += 1;
        let (shared, number) = (self.shared.clone(), self.requests);
        Box::new(async move {
            let outcome = shared.send(request, number).await;
            *shared.last_failure.lock().unwrap_or_else(PoisonError::into_inner) =
                outcome.as_ref().err().map(ToString::to_string);
            match outcome {
                Ok(reply) => Ok((reply, Box::new(async { Ok(()) }) as Done)),
                Err(Refusal::Denied(_)) => Err(Error::HttpRequestDenied),
                Err(Refusal::NoCredential(_)) => Err(Error::ConfigurationError),
                Err(Refusal::Unreachable(_)) => Err(Error::ConnectionRefused),
                Err(Refusal::Lost(_)) => Err(Error::ConnectionTerminated),
            }
        })
    }
}
