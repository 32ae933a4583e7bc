//! Every route, with who may use it. That is enforced from here, and written into the OpenAPI
//! document.

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::handler::Handler;
use axum::http::StatusCode;
use axum::middleware::{from_fn_with_state, map_response};
use axum::{Extension, Json, Router};
use hostler_model::api::Problem;
use hostler_model::api::TokenRole::{Admin, Operate, Read};
use hostler_model::machine::Status;
use hostler_model::provider::Scope;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::access::Access::{Anyone, Launch, Machine, Token};
use crate::access::Breadth::{Environments, Everything, Pools};
use crate::access::{Access, guard};
use crate::problem::{self, Refusal};
use crate::{
    Api, agents, apply, environments, events, machines, observe, orphans, pools, ports, status,
    targets, tokens, volumes, wait,
};

/// These routes have no state, so the only `Api` that a handler can take is its caller's.
macro_rules! table {
    ($($access:expr => $($handler:path),+;)*) => {
        [$(($access, OpenApiRouter::<()>::new()$(.routes(routes!($handler)))+)),*]
    };
}

fn table(api: &Api) -> impl Iterator<Item = (Access, OpenApiRouter)> {
    let own = table! {
        Token(Read, Pools) =>
            document, status::status, wait::wait, events::list, events::stream::follow,
            environments::list, machines::list, machines::show, pools::list, pools::show,
            ports::list, targets::list;
        Token(Read, Environments) => volumes::list, volumes::show, orphans::list;
        Token(Read, Everything) => status::providers;
        Token(Operate, Pools) =>
            machines::remove, machines::retry, machines::replace, machines::hold,
            machines::set_options, apply::apply, pools::scale, pools::roll, pools::remove,
            ports::change;
        Token(Operate, Environments) =>
            machines::add, volumes::create, volumes::attach, volumes::detach, volumes::remove,
            environments::check;
        Token(Admin, Environments) =>
            environments::pause, environments::resume, environments::destroy, orphans::stop;
        Token(Admin, Everything) => tokens::list, tokens::create, tokens::revoke;
        Launch => agents::check_in;
        Machine => agents::report, agents::heartbeat, agents::hold, agents::remove;
    };
    own.into_iter().chain([
        (Token(Read, Everything), observe::routes().with_state(api.clone())),
        (Anyone, observe::public_routes().with_state(api.clone())),
    ])
}

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Hostler",
        description = "Keeps the machines you ask for running in your clouds. Each operation's \
            `x-access` is the least role that may use it, or else `machine`, `launch` or `anyone`. \
            Its `x-limits` are what a token may be limited to, and still use it."
    ),
    components(schemas(Problem, Scope, Status))
)]
struct Head;

type Document = Arc<utoipa::openapi::OpenApi>;

/// This document.
#[utoipa::path(get, path = "/v1/openapi.json", operation_id = "show_document",
    responses((status = OK, body = Object), (status = "default", body = Problem)))]
async fn document(Extension(document): Extension<Document>) -> Json<Document> {
    Json(document)
}

pub fn router(api: &Api) -> Router {
    let mut all = OpenApiRouter::with_openapi(Head::openapi());
    for (access, mut routes) in table(api) {
        for item in routes.get_openapi_mut().paths.paths.values_mut() {
            let operations =
                [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete];
            operations.into_iter().flatten().for_each(|operation| access.describe(operation));
        }
        let routes = routes.layer(DefaultBodyLimit::max(access.most_body_bytes()));
        all = all.merge(routes.layer(from_fn_with_state((api.clone(), access), guard)));
    }
    let (router, mut document) = all.split_for_parts();
    let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", scheme);
    let refuse = |status: StatusCode, cause: &'static str| {
        let refusal = move || std::future::ready(Refusal::new(status, cause));
        refusal.layer(from_fn_with_state((api.clone(), Token(Read, Pools)), guard))
    };
    router
        .fallback(refuse(StatusCode::NOT_FOUND, "no such route; see /v1/openapi.json"))
        .method_not_allowed_fallback(refuse(
            StatusCode::METHOD_NOT_ALLOWED,
            "this route does not take that method",
        ))
        .layer(Extension(Document::new(document)))
        .layer(map_response(problem::reshape))
}
