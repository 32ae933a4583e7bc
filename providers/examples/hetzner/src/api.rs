//! Requests, pages, and the sorting of Hetzner's error codes.

use hostler_sdk::http::{Request, Response};
use hostler_sdk::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Hetzner;

/// The most that a page holds.
const PER_PAGE: &str = "50";

pub type Query<'a> = &'a [(&'a str, &'a str)];

impl Hetzner {
    pub fn at(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }

    pub fn get(&self, path: &str) -> Request {
        Request::get(self.at(path))
    }

    /// One page of a collection such as `servers`, and the number of its last.
    pub fn page<T: DeserializeOwned>(
        &self,
        what: &str,
        query: Query,
        page: u64,
    ) -> Result<(Vec<T>, u64)> {
        let paging = [("page", &*page.to_string()), ("per_page", PER_PAGE)];
        let reply: Value = send(self.get(&format!("/{what}")).query(query).query(&paging))?;
        let pages = &reply["meta"]["pagination"];
        let last = pages["last_page"].as_u64().or(pages["next_page"].as_u64()).unwrap_or(page);
        Ok((part(&reply, what)?, last))
    }

    pub fn all<T: DeserializeOwned>(&self, what: &str, query: Query) -> Result<Vec<T>> {
        let (mut all, mut page, mut last) = (Vec::new(), 0, 1);
        while page < last {
            page += 1;
            let more;
            (more, last) = self.page::<T>(what, query, page)?;
            all.extend(more);
        }
        Ok(all)
    }

    /// A `server`, `image` or `firewall`; None where the project has no such thing.
    pub fn find<T: DeserializeOwned>(&self, what: &str, id: &str) -> Result<Option<T>> {
        let Ok(id) = id.parse::<u64>() else { return Ok(None) };
        let reply = send_unless(self.get(&format!("/{what}s/{id}")), &["not_found"])?;
        reply.map(|reply| part(&reply, what)).transpose()
    }
}

pub fn number(id: &str) -> Result<u64> {
    id.parse().map_err(|_| Error::invalid(format!("`{id}` is not one of Hetzner's ids")))
}

pub fn part<T: DeserializeOwned>(reply: &Value, key: &str) -> Result<T> {
    T::deserialize(&reply[key])
        .map_err(|error| Error::uncertain(format!("unreadable `{key}` from Hetzner: {error}")))
}

pub fn send<T: DeserializeOwned>(request: Request) -> Result<T> {
    accepted(&request.send()?)
}

/// None where the answer is one of these codes.
pub fn send_unless(request: Request, codes: &[&str]) -> Result<Option<Value>> {
    let reply = request.send()?;
    let expected = !reply.is_success() && codes.iter().any(|code| problem(&reply)["code"] == *code);
    (!expected).then(|| accepted(&reply)).transpose()
}

pub fn accepted<T: DeserializeOwned>(reply: &Response) -> Result<T> {
    match reply.status {
        204 => Response::new(200, "{}").json(),
        _ if reply.is_success() => reply.json(),
        _ => Err(refusal(reply)),
    }
}

fn problem(reply: &Response) -> Value {
    reply.json::<Value>().unwrap_or_default().get("error").cloned().unwrap_or_default()
}

fn refusal(reply: &Response) -> Error {
    let problem = problem(reply);
    let Some(code) = problem["code"].as_str() else {
        return reply.error(format!("Hetzner answered HTTP {}", reply.status));
    };
    let mut message = format!("{} ({code})", problem["message"].as_str().unwrap_or_default());
    if let Some(fields) = problem["details"].get("fields") {
        message += &format!(": {fields}");
    }
    let error = reply.error(message);
    let kind = match code {
        "resource_unavailable" | "placement_error" => ErrorKind::NoCapacity,
        "resource_limit_exceeded" => ErrorKind::Quota,
        "maintenance" | "resource_in_use" | "firewall_resource_not_found" => ErrorKind::NotReady,
        // Names hold the nonce or the mark, so it is an earlier call of ours that took this one.
        "uniqueness_error" => ErrorKind::Uncertain,
        _ => error.kind,
    };
    // `RateLimit-Reset` tells when the whole hour's allowance is back. One request is, each second.
    let wait = error.retry_after_ms.or((kind == ErrorKind::Throttled).then_some(1000));
    Error { kind, retry_after_ms: wait, ..error }
}
