//! The log of a provider's HTTP.
//!
//! A request is seen before the credential is added, and a reply after it is masked. Bodies still
//! carry user data, check-in secrets and the passwords that clouds make up, so only their outline
//! is shown: the keys, and those values that are short, on one line and under no telling name.
//! Headers, and bodies with no known form, are not shown.

use std::time::Instant;

use bytes::Bytes;
use hostler_egress::Error as Refusal;
use hostler_model::text::plain;
use http::{Request, Response};
use quick_xml::events::Event;
use serde_json::Value;

/// The target of these lines, which have the level `trace`.
pub const HTTP_LOG: &str = "hostler::http";

/// User data with a check-in secret is far longer, under whatever name.
const LONGEST_VALUE: usize = 80;
const LONGEST_OUTLINE: usize = 4000;
const LARGEST_BODY: usize = 1 << 20;
const SECRET_NAMES: [&str; 14] = [
    "accesskey",
    "apikey",
    "authorization",
    "certificate",
    "cloudinit",
    "credential",
    "keymaterial",
    "pass",
    "privatekey",
    "secret",
    "signature",
    "token",
    "userdata",
    "vendordata",
];
/// How a script, a cloud-config or gzip begins: as it is, and in base64.
const USER_DATA_STARTS: [&str; 4] = ["#", "IyE", "I2", "H4sI"];

/// A request that is logged once its outcome is known, or once its call is cut off.
pub struct Trace<'a> {
    environment: &'a str,
    line: String,
    request: String,
    began: Instant,
    outcome: String,
    reply: String,
}

impl<'a> Trace<'a> {
    /// None unless the log asks for it.
    pub fn begin(environment: &'a str, request: &Request<Bytes>) -> Option<Self> {
        tracing::enabled!(target: HTTP_LOG, tracing::Level::TRACE).then(|| Self {
            environment,
            line: plain(&format!("{} {}", request.method(), url(request.uri())), LONGEST_OUTLINE),
            request: outline(request.body()),
            began: Instant::now(),
            outcome: "cut off".into(),
            reply: String::new(),
        })
    }

    pub fn end(mut self, outcome: &Result<Response<Bytes>, Refusal>) {
        (self.outcome, self.reply) = match outcome {
            Ok(reply) => (reply.status().as_u16().to_string(), outline(reply.body())),
            Err(refusal) => (plain(&refusal.to_string(), 500), String::new()),
        };
    }
}

impl Drop for Trace<'_> {
    fn drop(&mut self) {
        let Self { environment, line, request, began, outcome, reply } = self;
        let ms = began.elapsed().as_millis();
        tracing::trace!(target: HTTP_LOG, %environment, ms, %request, %reply, "{line} -> {outcome}");
    }
}

fn is_secret(name: &str) -> bool {
    let letters: String = name.chars().filter(char::is_ascii_alphabetic).collect();
    let letters = letters.to_lowercase();
    SECRET_NAMES.iter().any(|word| letters.contains(word))
}

fn withheld(bytes: usize) -> String {
    format!("[{bytes} bytes]")
}

/// A value or a key, unless it could be user data.
fn short(text: &str) -> String {
    let may_be_user_data = text.len() > LONGEST_VALUE
        || text.contains(char::is_control)
        || USER_DATA_STARTS.iter().any(|start| text.starts_with(start));
    if may_be_user_data { withheld(text.len()) } else { text.into() }
}

fn url(uri: &http::Uri) -> String {
    let (scheme, host) = (uri.scheme_str().unwrap_or_default(), uri.host().unwrap_or_default());
    let port = uri.port().map(|port| format!(":{port}")).unwrap_or_default();
    let query = uri.query().map(|query| format!("?{}", form(query))).unwrap_or_default();
    format!("{scheme}://{host}{port}{}{query}", uri.path())
}

fn outline(body: &[u8]) -> String {
    let text = str::from_utf8(body).ok().filter(|text| text.len() <= LARGEST_BODY);
    let is_in_form = |byte: u8| byte.is_ascii_alphanumeric() || b"=&%+-._*~".contains(&byte);
    let outline = text.map(str::trim).and_then(|text| match text.bytes().next() {
        None => Some(String::new()),
        Some(b'{' | b'[') => Some(json(serde_json::from_str(text).ok()?).to_string()),
        Some(b'<') => xml(text),
        // One pair alone may be base64, which ends in `=`.
        _ => (text.contains('&') && text.bytes().all(is_in_form)).then(|| form(text)),
    });
    plain(&outline.unwrap_or_else(|| withheld(body.len())), LONGEST_OUTLINE)
}

fn form(text: &str) -> String {
    let pairs = form_urlencoded::parse(text.as_bytes()).map(|(name, value)| {
        let value = if is_secret(&name) { withheld(value.len()) } else { short(&value) };
        format!("{}={value}", short(&name))
    });
    pairs.collect::<Vec<_>>().join("&")
}

fn json(value: Value) -> Value {
    let field = |(name, value): (String, Value)| {
        let value = match value {
            Value::String(text) if is_secret(&name) => withheld(text.len()).into(),
            whole if is_secret(&name) && !whole.is_null() => {
                withheld(whole.to_string().len()).into()
            }
            value => json(value),
        };
        (short(&name), value)
    };
    match value {
        Value::String(text) => short(&text).into(),
        Value::Array(items) => items.into_iter().map(json).collect(),
        Value::Object(fields) => fields.into_iter().map(field).collect(),
        other => other,
    }
}

/// Elements without their attributes.
fn xml(text: &str) -> Option<String> {
    let (mut reader, mut outline) = (quick_xml::Reader::from_str(text), String::new());
    reader.config_mut().expand_empty_elements = true;
    // Whether each open element is, or is inside, one with a telling name.
    let (mut secrecy, mut content_from) = (vec![false], 0);
    loop {
        let content = text.get(content_from..reader.buffer_position() as usize)?.trim();
        let is_inside_secret = *secrecy.last()?;
        let tag = match reader.read_event().ok()? {
            Event::Start(start) => {
                let name = short(start.local_name().as_ref());
                secrecy.push(is_inside_secret || is_secret(&name));
                format!("<{name}>")
            }
            Event::End(end) => {
                secrecy.pop();
                format!("</{}>", short(end.local_name().as_ref()))
            }
            Event::Decl(_) => String::new(),
            Event::Eof => return Some(outline),
            _ => continue,
        };
        // An entity or CDATA may stand for a line break.
        let is_withheld = !content.is_empty() && (is_inside_secret || content.contains(['&', '<']));
        outline += &if is_withheld { withheld(content.len()) } else { short(content) };
        outline += &tag;
        content_from = reader.buffer_position() as usize;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::json;

    use super::*;

    #[test]
    fn ids_and_keys_are_shown_and_secrets_are_not() {
        for (body, shown) in [
            (
                r##"{"server": {"adminPass": "x1", "id": "a", "n": 2, "tags": ["t", "#!/bin/sh"]}}"##,
                r#"{"server":{"adminPass":"[2 bytes]","id":"a","n":2,"tags":["t","[9 bytes]"]}}"#,
            ),
            (r#"{"cloud-init.user-data": {"a": "b"}}"#, r#"{"cloud-init.user-data":"[9 bytes]"}"#),
            (
                "Action=Run&UserData=eA%3D%3D&X=IyEvYmlu",
                "Action=Run&UserData=[4 bytes]&X=[8 bytes]",
            ),
            (
                "<?xml version='1.0'?>\n<R a='b'>\n <id>i-1</id><e/><userData><value>eA==</value></userData></R>",
                "<R><id>i-1</id><e></e><userData><value>[4 bytes]</value></userData></R>",
            ),
            ("password: x", "[11 bytes]"),
            ("c2VjcmV0cw==", "[12 bytes]"),
            (r#"{"cut": "short"#, "[14 bytes]"),
        ] {
            assert_eq!(outline(body.as_bytes()), shown);
        }
    }

    #[test]
    fn a_url_loses_its_password_and_secret_parameters() {
        let uri = "https://me:pw@cloud.example:8443/v1/a?id=1&api_key=k".parse().unwrap();
        assert_eq!(url(&uri), "https://cloud.example:8443/v1/a?id=1&api_key=[1 bytes]");
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_script_is_withheld_under_any_name(name in "[a-z]{1,8}", noise in "[ -~]{0,60}") {
            let script = format!("{noise}x\nhunter2\nx");
            let pairs = [("a", "b"), (&name, &script)];
            for body in [
                json!({&name: [&script]}).to_string(),
                form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish(),
                format!("<{name}>{}</{name}>", quick_xml::escape::escape(&script)),
                script.clone(),
            ] {
                prop_assert!(!outline(body.as_bytes()).contains("hunter2"), "{body}");
            }
        }
    }
}
