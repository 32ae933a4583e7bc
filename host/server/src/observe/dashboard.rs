//! The dashboard's files. They hold no data: the page asks the API for that, with a token.

use axum::http::header;
use axum::routing::get;
use utoipa_axum::router::OpenApiRouter;

use crate::Api;

/// Nothing from elsewhere, nothing inline, and no way for a script to turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! asset {
    ($name:literal, $type:expr) => {
        (concat!("/assets/", $name), $type, include_str!(concat!("assets/", $name)))
    };
}

/// Each one's path, type and text.
const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
    asset!("style.css", "text/css; charset=utf-8"),
    asset!("icon.svg", "image/svg+xml"),
    asset!("api.js", SCRIPT),
    asset!("app.js", SCRIPT),
    asset!("dom.js", SCRIPT),
    asset!("keys.js", SCRIPT),
    asset!("lists.js", SCRIPT),
    asset!("machine.js", SCRIPT),
    asset!("machines.js", SCRIPT),
    asset!("overview.js", SCRIPT),
    asset!("parts.js", SCRIPT),
    asset!("place.js", SCRIPT),
    asset!("plot.js", SCRIPT),
    asset!("zones.js", SCRIPT),
];

pub fn routes() -> OpenApiRouter<Api> {
    FILES.iter().fold(OpenApiRouter::new(), |router, &(path, kind, text)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get(async move || (headers, text)))
    })
}
