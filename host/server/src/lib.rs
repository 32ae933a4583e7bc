//! The HTTP API. It reads the store and commits orders to it, and never calls a cloud itself.

mod agents;
mod apply;
mod environments;
mod events;
mod machines;
mod observe;
mod orphans;
mod pools;
mod ports;
mod problem;
mod reasons;
mod status;
mod targets;
mod views;
mod volumes;
mod wait;

use std::sync::Arc;

use async_trait::async_trait;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use hostler_model::api::{Finding, Problem, ProviderView};
use hostler_model::deployment::Deployment;
use hostler_model::machine::Status;
use hostler_model::provider::{CloudResult, Scope};
use hostler_model::spec::Spec;
use hostler_store::Store;
use subtle::ConstantTimeEq;
use tokio_util::sync::CancellationToken;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use observe::keep_history;
use problem::Refusal;

const MAX_BODY_BYTES: usize = 32 << 20;
/// Anyone with a machine can reach its routes.
const MAX_AGENT_BODY_BYTES: usize = 64 << 10;

/// What the API needs from the process that it runs in.
#[async_trait]
pub trait Host: Send + Sync {
    /// What is in force, with any edit that was saved before the call.
    async fn deployment(&self) -> Arc<Deployment>;
    async fn find_image(&self, environment: &str, image: &str, arch: &str) -> CloudResult<String>;
    async fn providers(&self) -> Vec<ProviderView>;
    async fn check(&self, environment: &str, spec: &Spec) -> hostler_store::Result<Vec<Finding>>;
}

#[derive(Clone)]
pub struct Api {
    pub store: Store,
    pub host: Arc<dyn Host>,
    pub token: Arc<str>,
    /// Ends the requests that are waiting for something.
    pub stopping: CancellationToken,
}

#[derive(OpenApi)]
#[openapi(
    info(title = "Hostler", description = "Keeps the machines you ask for running in your clouds."),
    components(schemas(Problem, Scope, Status)),
    security(("token" = []))
)]
struct Document;

pub fn router(api: Api) -> Router {
    let (router, mut document) = OpenApiRouter::with_openapi(Document::openapi())
        .routes(routes!(status::status))
        .routes(routes!(status::providers))
        .routes(routes!(wait::wait))
        .routes(routes!(events::list))
        .routes(routes!(machines::list, machines::add))
        .routes(routes!(machines::show))
        .routes(routes!(machines::remove))
        .routes(routes!(machines::retry))
        .routes(routes!(ports::list, ports::change))
        .routes(routes!(environments::list))
        .routes(routes!(environments::check))
        .routes(routes!(environments::pause))
        .routes(routes!(environments::resume))
        .routes(routes!(environments::destroy))
        .routes(routes!(orphans::list))
        .routes(routes!(orphans::stop))
        .routes(routes!(machines::replace))
        .routes(routes!(machines::hold))
        .routes(routes!(machines::set_options))
        .routes(routes!(volumes::list, volumes::create))
        .routes(routes!(volumes::show))
        .routes(routes!(volumes::attach))
        .routes(routes!(volumes::detach))
        .routes(routes!(volumes::remove))
        .routes(routes!(apply::apply))
        .routes(routes!(pools::list))
        .routes(routes!(pools::show))
        .routes(routes!(pools::scale))
        .routes(routes!(pools::roll))
        .routes(routes!(pools::remove))
        .routes(routes!(targets::list))
        .merge(observe::routes())
        .split_for_parts();
    let (for_machines, their_document) = OpenApiRouter::new()
        .routes(routes!(agents::check_in))
        .routes(routes!(agents::report))
        .routes(routes!(agents::heartbeat))
        .routes(routes!(agents::hold))
        .routes(routes!(agents::remove))
        .merge(observe::public_routes())
        .split_for_parts();
    document.merge(their_document);
    let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", scheme);
    router
        .route("/v1/openapi.json", get(async move || Json(document)))
        .fallback(async || {
            Refusal::new(StatusCode::NOT_FOUND, "no such route; see /v1/openapi.json")
        })
        .method_not_allowed_fallback(async || {
            Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method")
        })
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(api.clone(), authenticate))
        .merge(for_machines.layer(DefaultBodyLimit::max(MAX_AGENT_BODY_BYTES)))
        .with_state(api)
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

async fn authenticate(State(api): State<Api>, request: Request, next: Next) -> Response {
    if bearer(request.headers())
        .is_some_and(|token| token.as_bytes().ct_eq(api.token.as_bytes()).into())
    {
        return next.run(request).await;
    }
    let cause =
        "the token is missing or wrong; the server's own is in client.toml in its home folder";
    ([(header::WWW_AUTHENTICATE, "Bearer")], Refusal::new(StatusCode::UNAUTHORIZED, cause))
        .into_response()
}
