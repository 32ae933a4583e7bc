//! Requests, the operations that they start, and errors.

use hostler_sdk::http::{Request, Response};
use hostler_sdk::{Error, ErrorKind, Result};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::Lxd;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const SUCCESS: u64 = 200;

/// The server has no codes for these, and gives most of them the status 500.
const KINDS: [(ErrorKind, &[&str]); 4] = [
    (ErrorKind::Quota, &["reached maximum", "quota exceeded"]),
    (ErrorKind::NoCapacity, &["no space left", "out of space", "is offline", "is evacuated"]),
    (
        ErrorKind::NotReady,
        &[
            "is busy",
            "still in use",
            "etag doesn't match",
            "etag does not match",
            "database is locked",
            "shutting down",
            "dial tcp",
            "i/o timeout",
            "connection reset",
        ],
    ),
    (ErrorKind::Invalid, &["creation allowed", "update allowed", "requested profile"]),
];

#[must_use]
pub struct Call<'a> {
    lxd: &'a Lxd,
    url: String,
}

/// What was read, with the version that a change must name, and the time on the server's clock.
pub struct Reading<T> {
    pub content: T,
    pub etag: Option<String>,
    pub at: Timestamp,
}

#[derive(Deserialize)]
struct Envelope<T> {
    metadata: T,
}

/// For fields that the server sends as `null` when they are empty.
pub fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    input: D,
) -> std::result::Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

pub fn gone(name: &str) -> Error {
    Error::invalid(format!("{name} does not exist"))
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

impl Lxd {
    pub(crate) fn at(&self, segments: &[&str]) -> Result<Call<'_>> {
        let path: String = segments.iter().map(|segment| format!("/{}", encode(segment))).collect();
        let (api, project) = (self.environment.endpoint("api")?, self.project());
        let api = api.trim_end_matches("/1.0");
        Ok(Call { lxd: self, url: format!("{api}/1.0{path}?project={}", encode(project)) })
    }

    pub(crate) fn project(&self) -> &str {
        &self.environment.settings.project
    }

    /// Whether the server is working on the instance, or was in the last few seconds.
    pub(crate) fn is_working_on(&self, instance: &str) -> Result<bool> {
        let by_status: Value = self.at(&["operations"])?.with("recursion", "1").get()?;
        let lists = by_status.as_object().into_iter().flat_map(|lists| lists.values());
        // Versions differ in where an operation names its instance.
        let path = format!("/instances/{instance}");
        let concerns = |one: &Value| one["class"] == "task" && one.to_string().contains(&path);
        Ok(lists.filter_map(Value::as_array).flatten().any(concerns))
    }
}

impl Call<'_> {
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.url = format!("{}&{name}={}", self.url, encode(value));
        self
    }

    /// Addresses one member of a cluster.
    pub fn on(self, member: Option<&str>) -> Self {
        member.into_iter().fold(self, |call, member| call.with("target", member))
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<Reading<T>> {
        reading(Request::get(&self.url).send()?)
    }

    pub fn get<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(self.read()?.content)
    }

    /// None where the server itself says that there is no such thing.
    pub fn find<T: DeserializeOwned>(&self) -> Result<Option<Reading<T>>> {
        let response = Request::get(&self.url).send()?;
        if is_not_found(&response) { Ok(None) } else { reading(response).map(Some) }
    }

    pub fn post(&self, body: &Value) -> Result<()> {
        self.finish(Request::post(&self.url).json(body)?.send()?)
    }

    pub fn patch(&self, body: &Value) -> Result<()> {
        self.finish(Request::patch(&self.url).json(body)?.send()?)
    }

    pub fn put(&self, body: &impl Serialize, etag: Option<&str>) -> Result<()> {
        let request = Request::put(&self.url).json(body)?;
        let guarded = etag.into_iter().fold(request, |one, etag| one.header("if-match", etag));
        self.finish(guarded.send()?)
    }

    /// What is gone already is a success.
    pub fn delete(&self) -> Result<()> {
        let response = Request::delete(&self.url).send()?;
        if is_not_found(&response) { Ok(()) } else { self.finish(response) }
    }

    /// Waits for the operation, if the request started one. The server undoes one that fails, so
    /// only an outcome that could not be learnt is `uncertain`.
    fn finish(&self, response: Response) -> Result<()> {
        let response = checked(response)?;
        if response.status != 202 {
            return Ok(());
        }
        let outcome = || -> Result<Option<String>> {
            let started = response.json::<Envelope<Value>>()?.metadata;
            let id = started["id"].as_str().unwrap_or_default();
            let reply = Request::get(self.lxd.at(&["operations", id, "wait"])?.url).send()?;
            // Some versions answer with the operation's own error, even after a header that says 200.
            if let Some(words) = complaint(&reply).filter(|_| matches!(reply.status, 200 | 400)) {
                return Ok(Some(words));
            }
            let ended: Value = reading(reply)?.content;
            match (ended["status_code"].as_u64(), ended["err"].as_str()) {
                (Some(SUCCESS), _) => Ok(None),
                (Some(400..), Some(words)) => Ok(Some(words.into())),
                _ => Err(Error::uncertain("the server's operation has not ended")),
            }
        };
        match outcome().map_err(|error| Error::uncertain(error.message))? {
            Some(words) => Err(Error::new(kind_of(&words).unwrap_or(ErrorKind::Invalid), words)),
            None => Ok(()),
        }
    }
}

fn reading<T: DeserializeOwned>(response: Response) -> Result<Reading<T>> {
    let response = checked(response)?;
    let dates = jiff::fmt::rfc2822::DateTimeParser::new();
    let date = response.header("date").and_then(|date| dates.parse_timestamp(date).ok());
    Ok(Reading {
        content: response.json::<Envelope<T>>()?.metadata,
        etag: response.header("etag").map(String::from),
        at: date.unwrap_or_else(Timestamp::now),
    })
}

fn complaint(response: &Response) -> Option<String> {
    let body: Value = response.json().ok()?;
    body["error"].as_str().filter(|_| body["type"] == "error").map(String::from)
}

/// A proxy's 404 page says nothing about the thing asked for.
fn is_not_found(response: &Response) -> bool {
    response.status == 404 && complaint(response).is_some()
}

pub fn kind_of(words: &str) -> Option<ErrorKind> {
    let words = words.to_lowercase();
    let found = KINDS.iter().find(|(_, signs)| signs.iter().any(|sign| words.contains(sign)));
    found.map(|(kind, _)| *kind)
}

fn checked(response: Response) -> Result<Response> {
    if response.is_success() {
        return Ok(response);
    }
    let words = complaint(&response).unwrap_or_else(|| format!("HTTP {}", response.status));
    let mut error = response.error(&words);
    error.kind = match response.status {
        412 => ErrorKind::NotReady,
        _ => kind_of(&words).unwrap_or(error.kind),
    };
    Err(error)
}
