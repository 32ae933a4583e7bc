//! The HTTP API. It reads the store and commits orders to it, and never calls a cloud itself.

mod environments;
mod events;
mod machines;
mod orphans;
mod ports;
mod problem;
mod reasons;
mod status;
mod views;
mod wait;

use std::sync::Arc;

use async_trait::async_trait;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use hostler_model::api::{Finding, Problem, ProviderView};
use hostler_model::deployment::Deployment;
use hostler_model::machine::Status;
use hostler_model::spec::Spec;
use hostler_store::Store;
use subtle::ConstantTimeEq;
use tokio_util::sync::CancellationToken;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use problem::Refusal;

const MAX_BODY_BYTES: usize = 4 << 20;

/// What the API needs from the process that it runs in.
#[async_trait]
pub trait Host: Send + Sync {
    /// What is in force, with any edit that was saved before the call.
    async fn deployment(&self) -> Arc<Deployment>;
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
    components(schemas(Problem, Status)),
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
        .split_for_parts();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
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
        .with_state(api)
}

async fn authenticate(State(api): State<Api>, request: Request, next: Next) -> Response {
    let given = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let token = given.and_then(|value| value.split_once(' '));
    let token = token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    if token.is_some_and(|(_, token)| token.trim().as_bytes().ct_eq(api.token.as_bytes()).into()) {
        return next.run(request).await;
    }
    let cause =
        "the token is missing or wrong; the server's own is in client.toml in its home folder";
    ([(header::WWW_AUTHENTICATE, "Bearer")], Refusal::new(StatusCode::UNAUTHORIZED, cause))
        .into_response()
}
