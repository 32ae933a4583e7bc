//! Requests, paging and errors, as OpenStack's services have them in common.

use std::collections::BTreeSet;

use hostler_sdk::http::{Request, Response};
use hostler_sdk::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::OpenStack;

/// Brings tags at create (2.52), and flavors with their extra specs (2.61).
const MICROVERSION: &str = "compute 2.61";
/// Up to this many things are asked for one by one.
const FEW: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Compute,
    Network,
    Image,
    BlockStorage,
}

#[derive(Clone)]
#[must_use]
pub struct Call {
    url: String,
    microversion: Option<&'static str>,
}

impl OpenStack {
    pub(crate) fn at(&self, service: Service, path: &str) -> Result<Call> {
        let endpoint = self.environment.endpoint(match service {
            Service::Compute => "compute",
            Service::Network => "network",
            Service::Image => "image",
            Service::BlockStorage => "block-storage",
        })?;
        // Cinder refuses a request that has Nova's header.
        let microversion = (service == Service::Compute).then_some(MICROVERSION);
        Ok(Call { url: format!("{endpoint}{path}"), microversion })
    }
}

fn encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

impl Call {
    /// Appends a segment to the path.
    pub fn id(mut self, id: &str) -> Self {
        self.url = format!("{}/{}", self.url, encode(id));
        self
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        let separator = if self.url.contains('?') { '&' } else { '?' };
        self.url = format!("{}{separator}{}={}", self.url, encode(name), encode(value));
        self
    }

    pub fn with_each<'a>(self, name: &str, values: impl IntoIterator<Item = &'a str>) -> Self {
        values.into_iter().fold(self, |call, value| call.with(name, value))
    }

    pub fn microversion(self, version: &'static str) -> Self {
        Self { microversion: Some(version), ..self }
    }

    fn request(&self, method: fn(String) -> Request) -> Request {
        let request = method(self.url.clone()).header("accept", "application/json");
        match self.microversion {
            Some(version) => request.header("openstack-api-version", version),
            None => request,
        }
    }

    pub fn get<T: DeserializeOwned>(&self) -> Result<T> {
        checked(self.request(Request::get).send()?)?.json()
    }

    /// None where the service itself says that there is no such thing.
    pub fn find<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let response = self.request(Request::get).send()?;
        if is_not_found(&response) {
            return Ok(None);
        }
        member(checked(response)?.json()?, key).map(Some)
    }

    pub fn post(&self, body: &Value) -> Result<Value> {
        checked(self.request(Request::post).json(body)?.send()?)?.json()
    }

    /// A POST whose reply may be empty.
    pub fn act(&self, body: &Value) -> Result<()> {
        checked(self.request(Request::post).json(body)?.send()?).map(drop)
    }

    /// For the request that makes servers or a volume.
    pub fn create(&self, body: &Value) -> Result<Response> {
        checked(self.request(Request::post).json(body)?.create()?)
    }

    pub fn put(&self, body: &Value) -> Result<()> {
        checked(self.request(Request::put).json(body)?.send()?).map(drop)
    }

    /// What is gone already is a success.
    pub fn delete(&self) -> Result<()> {
        let response = self.request(Request::delete).send()?;
        if is_not_found(&response) { Ok(()) } else { checked(response).map(drop) }
    }

    /// One page of the list under `key`, and the marker of the next. Only the marker is taken from
    /// the link, whose host is often wrong behind a proxy.
    pub fn page<T: DeserializeOwned>(
        &self,
        key: &str,
        marker: Option<&str>,
    ) -> Result<(Vec<T>, Option<String>)> {
        let body: Value = self.clone().with_each("marker", marker).get().map_err(|error| {
            // What the marker names may have been deleted since the page before.
            let stale = marker.is_some() && error.kind == ErrorKind::Invalid;
            Error { kind: if stale { ErrorKind::NotReady } else { error.kind }, ..error }
        })?;
        let links = body[format!("{key}_links")].as_array().into_iter().flatten();
        let next = links
            .filter(|link| link["rel"] == "next")
            .map(|link| &link["href"])
            .chain([&body["next"]]);
        let query = next.filter_map(Value::as_str).next().and_then(|link| link.split_once('?'));
        let mut pairs = form_urlencoded::parse(query.map_or(&[], |(_, query)| query.as_bytes()));
        let marker =
            pairs.find(|(name, _)| name == "marker").map(|(_, marker)| marker.into_owned());
        let items: Vec<T> = member(body, key)?;
        let marker = marker.filter(|_| !items.is_empty());
        Ok((items, marker))
    }

    pub fn all<T: DeserializeOwned>(&self, key: &str) -> Result<Vec<T>> {
        let (mut all, mut marker) = self.page(key, None)?;
        while let Some(after) = marker {
            let (more, next) = self.page(key, Some(&after))?;
            all.extend(more);
            marker = next;
        }
        Ok(all)
    }

    /// What exists of these ids, and the ids that are gone. A list has the newest first, and those
    /// are mostly the ones asked for. It is left for single look-ups once they would be fewer calls.
    pub fn by_ids<T: DeserializeOwned>(
        self,
        key: &str,
        ids: &[String],
        id_of: impl Fn(&T) -> &String,
        look_up: impl Fn(&str) -> Result<Option<T>>,
    ) -> Result<(Vec<T>, Vec<String>)> {
        let mut remaining: BTreeSet<_> = ids.iter().cloned().collect();
        let (mut found, mut gone, mut marker, mut pages) = (Vec::new(), Vec::new(), None, 0);
        let list = self.with("limit", &(ids.len() * 4).to_string());
        while remaining.len() > FEW + pages {
            let (listed, next) = list.page(key, marker.as_deref())?;
            found.extend(listed.into_iter().filter(|one| remaining.remove(id_of(one))));
            (marker, pages) = (next, pages + 1);
            if marker.is_none() {
                break;
            }
        }
        for id in remaining {
            match look_up(&id)? {
                Some(one) => found.push(one),
                None => gone.push(id),
            }
        }
        Ok((found, gone))
    }
}

pub fn member<T: DeserializeOwned>(mut body: Value, key: &str) -> Result<T> {
    serde_json::from_value(body.get_mut(key).map(Value::take).unwrap_or_default())
        .map_err(|error| Error::uncertain(format!("unreadable `{key}` in the reply: {error}")))
}

/// Each service wraps its words in one object: `{"itemNotFound": {"message": …}}`. Neutron's has
/// the kind of error in `type`.
fn fault(response: &Response) -> Option<(String, String)> {
    let body: Value = response.json().ok()?;
    let (key, fault) = body.as_object()?.iter().find(|(_, fault)| fault["message"].is_string())?;
    Some((fault["type"].as_str().unwrap_or(key).into(), fault["message"].as_str()?.into()))
}

/// A proxy's 404 page, or one for a wrong route, says nothing about the thing asked for.
fn is_not_found(response: &Response) -> bool {
    let named = |(kind, _): (String, String)| kind.ends_with("NotFound") && kind != "HTTPNotFound";
    response.status == 404 && fault(response).is_some_and(named)
}

fn checked(response: Response) -> Result<Response> {
    if response.is_success() {
        return Ok(response);
    }
    let Some((kind, words)) = fault(&response) else {
        return Err(response.error(format!("HTTP {}", response.status)));
    };
    let mut error = response.error(format!("{kind}: {words}"));
    // Cinder sends `Retry-After: 0` with every 413.
    error.retry_after_ms = error.retry_after_ms.filter(|ms| *ms > 0);
    error.kind = match response.status {
        403 | 409 | 413 if is_about_quota(&error.message) => ErrorKind::Quota,
        409 if kind.starts_with("IpAddressGenerationFailure") => ErrorKind::Quota,
        413 if error.retry_after_ms.is_some() => ErrorKind::Throttled,
        _ => error.kind,
    };
    Err(error)
}

pub fn is_about_quota(words: &str) -> bool {
    let words = words.to_lowercase();
    words.contains("quota") || (words.contains("maximum number of") && words.contains("exceeded"))
}

/// Whether `checked` made this error from a fault of this kind.
pub fn is(error: &Error, kind: &str) -> bool {
    error.message.split_once(':').is_some_and(|(own, _)| own == kind)
}
