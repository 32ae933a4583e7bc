//! The Query protocol: flat parameters in, XML out.

use std::fmt::Display;

use hostler_sdk::http::{Request, Response};
use hostler_sdk::{Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{ENVIRONMENT_TAG, Ec2, errors};

#[derive(Clone)]
#[must_use]
pub struct Query<'a> {
    ec2: &'a Ec2,
    form: String,
    filters: usize,
    tagged: usize,
}

impl Ec2 {
    pub(crate) fn query(&self, action: &str) -> Query<'_> {
        let empty = Query { ec2: self, form: String::new(), filters: 0, tagged: 0 };
        empty.set("Action", action).set("Version", "2016-11-15")
    }
}

impl Query<'_> {
    pub fn set(mut self, name: &str, value: impl Display) -> Self {
        form_urlencoded::Serializer::for_suffix(&mut self.form, 0)
            .append_pair(name, &value.to_string());
        self
    }

    pub fn set_some(self, name: &str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |query, value| query.set(name, value))
    }

    pub fn list(self, name: &str, values: impl IntoIterator<Item = impl Display>) -> Self {
        (1..).zip(values).fold(self, |query, (n, value)| query.set(&format!("{name}.{n}"), value))
    }

    /// Values may hold the wildcards `*` and `?`.
    pub fn filter(mut self, name: &str, values: impl IntoIterator<Item = impl Display>) -> Self {
        self.filters += 1;
        let filter = format!("Filter.{}", self.filters);
        self.set(&format!("{filter}.Name"), name).list(&format!("{filter}.Value"), values)
    }

    /// Narrows a description to what carries the environment's mark.
    pub fn marked(self) -> Self {
        let mark = self.ec2.mark.clone();
        self.filter(&format!("tag:{ENVIRONMENT_TAG}"), [mark])
    }

    /// Gives what the call creates of this type the mark and these tags, from birth.
    pub fn mark(mut self, resource_type: &str, tags: &[(&str, &str)]) -> Self {
        self.tagged += 1;
        let specification = format!("TagSpecification.{}", self.tagged);
        let mark = [(ENVIRONMENT_TAG, self.ec2.mark.as_str())];
        let query = self.set(&format!("{specification}.ResourceType"), resource_type);
        (1..).zip(mark.iter().chain(tags)).fold(query, |query, (n, (key, value))| {
            query
                .set(&format!("{specification}.Tag.{n}.Key"), key)
                .set(&format!("{specification}.Tag.{n}.Value"), value)
        })
    }

    pub fn send<T: DeserializeOwned>(self) -> Result<T> {
        read(self.request().send()?)
    }

    /// For an action whose reply says nothing more than that it worked.
    pub fn perform(self) -> Result<()> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Done {
            #[serde(rename = "requestId")]
            _request_id: String,
        }
        self.send::<Done>().map(drop)
    }

    /// For a call that starts instances or creates a volume.
    pub fn create<T: DeserializeOwned>(self) -> Result<T> {
        read(self.request().create()?)
    }

    /// The items of every page, for lists that are short.
    pub fn all<P: Paged>(self) -> Result<Vec<P::Item>> {
        let (mut all, mut token) = (Vec::new(), None);
        loop {
            let (items, next) = self.clone().page::<P>(1000, token.as_deref())?;
            all.extend(items);
            token = next;
            if token.is_none() {
                return Ok(all);
            }
        }
    }

    pub fn page<P: Paged>(
        self,
        size: u32,
        token: Option<&str>,
    ) -> Result<(Vec<P::Item>, Option<String>)> {
        let page: P = self.set("MaxResults", size).set_some("NextToken", token).send()?;
        let (items, next) = page.split();
        Ok((items, next.filter(|token| !token.is_empty())))
    }

    fn request(self) -> Request {
        Request::post(&self.ec2.url).body("application/x-www-form-urlencoded", self.form)
    }
}

fn read<T: DeserializeOwned>(response: Response) -> Result<T> {
    if !response.is_success() {
        return Err(errors::sort(&response));
    }
    parse(&response.body)
}

pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    quick_xml::de::from_str(&String::from_utf8_lossy(body))
        .map_err(|error| Error::uncertain(format!("unreadable reply from EC2: {error}")))
}

/// EC2 wraps each member of a list in `<item>`.
#[derive(Deserialize)]
pub struct Set<T> {
    #[serde(default = "Vec::new")]
    pub item: Vec<T>,
}

impl<T> Default for Set<T> {
    fn default() -> Self {
        Self { item: Vec::new() }
    }
}

#[derive(Deserialize)]
pub struct Tag {
    key: String,
    #[serde(default)]
    value: String,
}

impl Set<Tag> {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.item.iter().find(|tag| tag.key == key).map(|tag| tag.value.as_str())
    }
}

pub trait Paged: DeserializeOwned {
    type Item;
    fn split(self) -> (Vec<Self::Item>, Option<String>);
}

/// Declares the reply of a paged action. Its list must be present, so that a proxy's page of
/// HTML is never read as an empty one.
macro_rules! paged {
    ($reply:ident, $list:literal, $item:ty) => {
        #[derive(serde::Deserialize)]
        pub struct $reply {
            #[serde(rename = $list)]
            list: crate::query::Set<$item>,
            #[serde(rename = "nextToken")]
            next: Option<String>,
        }

        impl crate::query::Paged for $reply {
            type Item = $item;
            fn split(self) -> (Vec<$item>, Option<String>) {
                (self.list.item, self.next)
            }
        }
    };
}
pub(crate) use paged;
