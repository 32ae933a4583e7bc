//! What shows how the fleet and the server fare: metrics, health, history and the dashboard.

use hostler_store::Store;
use utoipa_axum::router::OpenApiRouter;

use crate::Api;

/// For any token that may read.
pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
}

/// These tell nothing of the fleet, and need no token.
pub fn public_routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
}

pub async fn keep_history(_store: Store) {}
