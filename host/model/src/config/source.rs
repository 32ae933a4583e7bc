//! A TOML file's text, and the placing of mistakes in it. Messages give the line's number and not
//! the line, which may hold a secret that was put there in error.

use std::fmt::Display;

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use crate::text::{plain, suggest};

/// Something wrong with the value under these keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    pub keys: Vec<String>,
    pub cause: String,
}

impl Mistake {
    pub fn at<'a>(keys: impl IntoIterator<Item = &'a str>, cause: impl Display) -> Self {
        Self { keys: keys.into_iter().map(String::from).collect(), cause: cause.to_string() }
    }

    #[must_use]
    pub fn in_environment(mut self, name: &str) -> Self {
        self.keys.splice(..0, ["environments".into(), name.into()]);
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    name: String,
    text: String,
}

impl Source {
    pub const MAX_BYTES: u64 = 4 << 20;

    pub fn new(name: &str, bytes: Vec<u8>) -> Result<Self, String> {
        if bytes.len() as u64 > Self::MAX_BYTES {
            return Err(format!("{name} is larger than {} MiB", Self::MAX_BYTES >> 20));
        }
        // Likelier a failed save than a wish for nothing.
        if bytes.is_empty() {
            return Err(format!("{name} is empty"));
        }
        let text = String::from_utf8(bytes);
        let text = text.map_err(|_| format!("{name} is not UTF-8; save it with that encoding"))?;
        Ok(Self { name: name.into(), text })
    }

    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T, String> {
        toml::from_str(&self.text).map_err(|error| {
            let offset = error.span().map(|span| span.start);
            let before = offset.and_then(|offset| self.text.get(..offset)).unwrap_or_default();
            let line = self.text[before.rfind('\n').map_or(0, |end| end + 1)..].lines().next();
            let pasted =
                line.is_some_and(|line| line.contains(['\u{a0}', '“', '”', '‘', '’', '`']));
            let hint = if pasted {
                " (the line has a no-break space, curly quote or backtick)"
            } else {
                ""
            };
            self.at(offset, &(friendlier(error.message()) + hint))
        })
    }

    /// The mistake, at the line of the innermost of its keys that the file has.
    pub fn explain(&self, mistake: &Mistake) -> String {
        let document =
            DeTable::parse(&self.text).ok().map(|table| DeValue::Table(table.into_inner()));
        let (mut value, mut offset) = (document.as_ref(), None);
        for key in &mistake.keys {
            let found = value.and_then(|value| value.get(key.as_str()));
            offset = found.map(|found| found.span().start).or(offset);
            value = found.map(|found| found.get_ref());
        }
        self.at(offset, &format!("{}: {}", mistake.keys.join("."), mistake.cause))
    }

    fn at(&self, offset: Option<usize>, cause: &str) -> String {
        let before = offset.and_then(|offset| self.text.get(..offset));
        let line = before.map(|before| format!(" line {}", before.matches('\n').count() + 1));
        plain(&format!("{}{}: {cause}", self.name, line.unwrap_or_default()), 1000)
    }
}

/// Turns serde's "unknown field `a`, expected one of `b`, `c`" into a suggestion.
fn friendlier(message: &str) -> String {
    let what = match message.split(' ').take(2).collect::<Vec<_>>()[..] {
        ["unknown", "field"] => "key",
        ["unknown", "variant"] => "value",
        _ => return message.into(),
    };
    let mut quoted = message.split('`').skip(1).step_by(2);
    let word = quoted.next().unwrap_or_default();
    format!("unknown {what} `{word}`; {}", suggest(word, quoted))
}
