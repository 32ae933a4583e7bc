//! What shows how the fleet and the server fare: metrics, health, history and the dashboard.

mod dashboard;
mod fleet;
mod health;
mod metrics;

use axum::routing::get;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::Api;
pub use fleet::keep_history;

/// For any token that may read.
pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(metrics::scrape))
        .routes(routes!(fleet::zones))
        .routes(routes!(fleet::history))
}

/// These tell nothing of the fleet, and need no token.
pub fn public_routes() -> OpenApiRouter<Api> {
    dashboard::routes().route("/healthz", get(health::alive)).route("/readyz", get(health::ready))
}
