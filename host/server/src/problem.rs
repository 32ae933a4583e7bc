//! One shape for every refusal, including those of malformed requests.

use std::fmt::Display;

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use hostler_model::Invalid;
use hostler_model::api::Problem;
use hostler_model::config::Mistake;
use hostler_model::text::plain;
use serde::de::DeserializeOwned;

pub struct Refusal(StatusCode, Problem);

pub type Reply<T> = Result<Json<T>, Refusal>;

impl Refusal {
    pub fn new(status: StatusCode, cause: impl Display) -> Self {
        Self(status, Problem { error: plain(&cause.to_string(), 2000), at: Vec::new() })
    }

    pub fn not_found(cause: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, cause)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(self.1)).into_response()
    }
}

impl From<Invalid> for Refusal {
    fn from(cause: Invalid) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }
}

impl From<Mistake> for Refusal {
    fn from(Mistake { keys, cause }: Mistake) -> Self {
        let mut refusal = Self::new(StatusCode::BAD_REQUEST, cause);
        refusal.1.at = keys;
        refusal
    }
}

impl From<hostler_store::Error> for Refusal {
    fn from(error: hostler_store::Error) -> Self {
        if let hostler_store::Error::Refused(cause) = error {
            return Self::new(StatusCode::CONFLICT, cause);
        }
        tracing::error!(%error, "a request failed");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }
}

/// A JSON body.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let read = Json::from_request(request, state).await;
        read.map(|Json(body)| Self(body)).map_err(|why| Refusal::new(why.status(), why.body_text()))
    }
}

/// A query string.
pub struct Parameters<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let read = Query::try_from_uri(&parts.uri);
        read.map(|Query(query)| Self(query))
            .map_err(|why| Refusal::new(why.status(), why.body_text()))
    }
}
