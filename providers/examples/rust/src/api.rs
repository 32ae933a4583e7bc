//! Requests to the cloud, and the sorting of its errors. The host adds the credential.

use hostler_sdk::http::{Method, Request, Response};
use hostler_sdk::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::simulator;

pub type Query<'a> = &'a [(&'a str, &'a str)];

pub struct Api {
    pub url: Option<String>,
}

impl Api {
    pub fn get<T: DeserializeOwned>(&self, path: &str, query: Query) -> Result<T> {
        accepted(self.send(Method::Get, path, query, None)?)?.json()
    }

    /// None where the cloud says that there is no such thing.
    pub fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let reply = self.send(Method::Get, path, &[], None)?;
        (reply.status != 404).then(|| accepted(reply)?.json()).transpose()
    }

    pub fn create<T: DeserializeOwned>(&self, path: &str, body: Value) -> Result<T> {
        accepted(self.send(Method::Post, path, &[], Some(body))?)?.json()
    }

    /// What is gone needs no change, so that is a success.
    pub fn change(&self, method: Method, path: &str, body: Option<Value>) -> Result<()> {
        let reply = self.send(method, path, &[], body)?;
        if reply.status == 404 { Ok(()) } else { accepted(reply).map(drop) }
    }

    fn send(
        &self,
        method: Method,
        path: &str,
        query: Query,
        body: Option<Value>,
    ) -> Result<Response> {
        let Some(url) = &self.url else { return simulator::answer(&method, path, query, body) };
        let creates = matches!(method, Method::Post);
        let mut request = Request::new(method, format!("{url}{path}")).query(query);
        if let Some(body) = body {
            request = request.json(&body)?;
        }
        // After `create`, the SDK turns any error of this call into `uncertain`.
        if creates { request.create() } else { request.send() }
    }
}

/// Every kind but `uncertain` promises the host that nothing was made.
fn accepted(reply: Response) -> Result<Response> {
    if reply.is_success() {
        return Ok(reply);
    }
    let problem: Value = reply.json().unwrap_or_default();
    let message = problem["message"].as_str().unwrap_or("no reason given");
    let error = reply.error(format!("{message} (HTTP {})", reply.status));
    let kind = match problem["code"].as_str() {
        Some("sold_out") => ErrorKind::NoCapacity,
        Some("over_quota") => ErrorKind::Quota,
        _ => error.kind,
    };
    Err(Error { kind, ..error })
}
