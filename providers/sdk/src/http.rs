//! A blocking client over `wasi:http`. The host checks the URL, adds the credential, and
//! follows no redirect.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;
use serde::de::DeserializeOwned;
use wasip2::http::outgoing_handler;
pub use wasip2::http::types::Method;
use wasip2::http::types::{ErrorCode, Fields, OutgoingBody, OutgoingRequest, Scheme};

use crate::{Error, ErrorKind, Result};

// Each call has an instance of its own, so this belongs to one call.
static CREATE_ACCEPTED: AtomicBool = AtomicBool::new(false);

pub(crate) fn create_was_accepted() -> bool {
    CREATE_ACCEPTED.load(Ordering::Relaxed)
}

#[must_use]
pub struct Request {
    method: Method,
    url: String,
    headers: Vec<(String, Vec<u8>)>,
    body: Vec<u8>,
}

impl Request {
    pub fn new(method: Method, url: impl Into<String>) -> Self {
        Self { method, url: url.into(), headers: Vec::new(), body: Vec::new() }
    }

    pub fn get(url: impl Into<String>) -> Self {
        Self::new(Method::Get, url)
    }

    pub fn post(url: impl Into<String>) -> Self {
        Self::new(Method::Post, url)
    }

    pub fn put(url: impl Into<String>) -> Self {
        Self::new(Method::Put, url)
    }

    pub fn patch(url: impl Into<String>) -> Self {
        Self::new(Method::Patch, url)
    }

    pub fn delete(url: impl Into<String>) -> Self {
        Self::new(Method::Delete, url)
    }

    /// Adds to the URL's query, escaped.
    pub fn query(mut self, pairs: &[(&str, &str)]) -> Self {
        if !pairs.is_empty() {
            self.url.push(if self.url.contains('?') { '&' } else { '?' });
            self.url +=
                &form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        }
        self
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn body(mut self, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into();
        self.header("content-type", content_type)
    }

    pub fn json(self, body: &impl Serialize) -> Result<Self> {
        Ok(self.body("application/json", serde_json::to_vec(body).map_err(Error::invalid)?))
    }

    /// Sends a request that creates instances or a volume. Once the cloud has accepted one, every error of
    /// this call reaches the host as `uncertain`.
    pub fn create(self) -> Result<Response> {
        let response = self.send()?;
        CREATE_ACCEPTED.fetch_or(response.is_success(), Ordering::Relaxed);
        Ok(response)
    }

    /// Fails only where no whole reply came; look at the reply's status yourself.
    pub fn send(self) -> Result<Response> {
        let request = self.head()?;
        let body = request.body().map_err(|()| broken("the request has no body"))?;
        let reply = outgoing_handler::handle(request, None).map_err(transport_error)?;
        // A refused request is not read; the reply then says why.
        let sent = body.write().is_ok_and(|mut stream| {
            stream.write_all(&self.body).and_then(|()| Write::flush(&mut stream)).is_ok()
        });
        if sent {
            _ = OutgoingBody::finish(body, None);
        } else {
            drop(body);
        }
        reply.subscribe().block();
        let Some(Ok(outcome)) = reply.get() else { return Err(broken("the reply is missing")) };
        let incoming = outcome.map_err(transport_error)?;

        let mut response = Response {
            status: incoming.status(),
            headers: incoming.headers().entries(),
            body: Vec::new(),
        };
        let length = response.header("content-length").and_then(|length| length.parse().ok());
        response.body.reserve(length.unwrap_or(0));
        let content = incoming.consume().map_err(|()| broken("the reply has no body"))?;
        let mut stream = content.stream().map_err(|()| broken("the reply has no body"))?;
        stream.read_to_end(&mut response.body).map_err(Error::uncertain)?;
        Ok(response)
    }

    fn head(&self) -> Result<OutgoingRequest> {
        let malformed = || Error::invalid(format!("cannot call {}", self.url));
        let (scheme, rest) = match self.url.split_once("://") {
            Some(("https", rest)) => (Scheme::Https, rest),
            Some(("http", rest)) => (Scheme::Http, rest),
            _ => return Err(malformed()),
        };
        let (authority, path) = rest.find('/').map_or((rest, "/"), |at| rest.split_at(at));
        let headers = Fields::from_list(&self.headers).map_err(Error::invalid)?;
        let request = OutgoingRequest::new(headers);
        request
            .set_method(&self.method)
            .and_then(|()| request.set_scheme(Some(&scheme)))
            .and_then(|()| request.set_authority(Some(authority)))
            .and_then(|()| request.set_path_with_query(Some(path)))
            .map_err(|()| malformed())?;
        Ok(request)
    }
}

pub struct Response {
    pub status: u16,
    headers: Vec<(String, Vec<u8>)>,
    pub body: Vec<u8>,
}

impl Response {
    /// A reply that came from no cloud, for simulations and tests.
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
        str::from_utf8(value).ok()
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body)
            .map_err(|error| Error::uncertain(format!("unreadable reply from the cloud: {error}")))
    }

    /// An error of the kind that the status usually means, with the reply's `Retry-After`.
    /// Where the cloud gives a code, correct the kind by it.
    pub fn error(&self, message: impl std::fmt::Display) -> Error {
        let kind = match self.status {
            401 | 403 => ErrorKind::Unauthorized,
            409 | 423 => ErrorKind::NotReady,
            429 => ErrorKind::Throttled,
            408 => ErrorKind::Uncertain,
            400..500 => ErrorKind::Invalid,
            _ => ErrorKind::Uncertain,
        };
        let seconds = self.header("retry-after").and_then(|value| value.parse::<u32>().ok());
        let retry_after_ms = seconds.map(|seconds| seconds.saturating_mul(1000));
        Error { kind, message: message.to_string(), retry_after_ms }
    }
}

fn broken(what: &str) -> Error {
    Error::uncertain(format!("wasi:http: {what}"))
}

/// The host adds the cause to these messages.
fn transport_error(code: ErrorCode) -> Error {
    match code {
        ErrorCode::ConnectionRefused => Error::new(ErrorKind::NotReady, "cannot reach the cloud"),
        ErrorCode::ConfigurationError => Error::new(ErrorKind::Unauthorized, "no credential"),
        ErrorCode::HttpRequestDenied => Error::invalid("the host refused a request"),
        _ => Error::uncertain("no whole reply from the cloud"),
    }
}
