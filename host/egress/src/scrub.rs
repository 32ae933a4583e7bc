//! Takes secrets out of a reply that echoes them.

use bytes::Bytes;
use http::{HeaderValue, Response, header};
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};

const URL_RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// A shorter one is a lab's placeholder, such as `test`, and would match all over a good reply.
const SHORTEST_SECRET: usize = 8;

pub fn reply(reply: Response<Bytes>, secrets: &[SecretString]) -> Response<Bytes> {
    let secrets = secrets.iter().map(ExposeSecret::expose_secret);
    let mut forms: Vec<String> = secrets
        .filter(|secret| secret.len() >= SHORTEST_SECRET)
        .flat_map(|secret| {
            // As it is, in a URL, and in JSON that escapes slashes.
            let in_url = utf8_percent_encode(secret, URL_RESERVED).to_string();
            [secret.to_owned(), in_url, secret.replace('/', "\\/")]
        })
        .collect();
    forms.dedup();

    let (mut head, body) = reply.into_parts();
    head.headers.remove(header::SET_COOKIE);
    for value in head.headers.values_mut() {
        if let Some(masked) = mask(value.as_bytes(), &forms) {
            *value = HeaderValue::from_bytes(&masked).unwrap_or(HeaderValue::from_static("*"));
        }
    }
    let body = mask(&body, &forms).map_or(body, Bytes::from);
    Response::from_parts(head, body)
}

/// None where there is nothing to hide. The length is kept, so `Content-Length` stays true.
fn mask(bytes: &[u8], forms: &[String]) -> Option<Vec<u8>> {
    let mut masked = None;
    for form in forms {
        for at in memmem::find_iter(bytes, form) {
            masked.get_or_insert_with(|| bytes.to_vec())[at..at + form.len()].fill(b'*');
        }
    }
    masked
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_echo_is_masked_in_each_common_form() {
        let echo = Response::builder().header("x-echo", "Bearer abc/def+gh");
        let echo = echo.body(Bytes::from(r"1 abc/def+gh 2 abc%2Fdef%2Bgh 3 abc\/def+gh")).unwrap();
        let clean = reply(echo, &["abc/def+gh".into()]);
        assert_eq!(clean.headers()["x-echo"], "Bearer **********");
        assert_eq!(clean.body(), "1 ********** 2 ************** 3 ***********");
    }
}
