//! One shape for every refusal, including those of malformed requests.

use std::fmt::Display;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use hostler_model::Invalid;
use hostler_model::api::Problem;
use hostler_model::config::Mistake;
use hostler_model::text::plain;
use serde::de::DeserializeOwned;

use crate::Api;

const PROMPT: Duration = Duration::from_millis(1);
const BODY_PATIENCE: Duration = Duration::from_secs(60);

pub struct Refusal {
    status: StatusCode,
    problem: Problem,
    retry_after: Option<Duration>,
}

pub type Reply<T> = Result<Json<T>, Refusal>;

impl Refusal {
    pub fn new(status: StatusCode, cause: impl Display) -> Self {
        let problem = Problem { error: plain(&cause.to_string(), 2000), at: Vec::new() };
        Self { status, problem, retry_after: None }
    }

    pub fn not_found(cause: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, cause)
    }

    pub fn unauthorized(cause: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, cause)
    }

    pub fn too_many(wait: Duration, cause: impl Display) -> Self {
        Self { retry_after: Some(wait), ..Self::new(StatusCode::TOO_MANY_REQUESTS, cause) }
    }

    /// Names are the whole server's, so this much shows of what a token does not reach.
    pub fn taken(name: &str) -> Self {
        Self::new(StatusCode::CONFLICT, format!("the name `{name}` is taken; choose another"))
    }

    pub fn is_unauthorized(&self) -> bool {
        self.status == StatusCode::UNAUTHORIZED
    }

    pub fn problem(&self) -> &Problem {
        &self.problem
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge = self.is_unauthorized().then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        let retry = self.retry_after.map(|wait| [(header::RETRY_AFTER, wait.as_secs() + 1)]);
        (self.status, challenge, retry, Json(self.problem)).into_response()
    }
}

/// Gives the one shape to what axum refuses by itself, such as a path that is not UTF-8.
pub async fn reshape(response: Response) -> Response {
    let (status, kind) = (response.status(), response.headers().get(header::CONTENT_TYPE));
    if !status.is_client_error() || kind.is_some_and(|kind| kind == "application/json") {
        return response;
    }
    let words = axum::body::to_bytes(response.into_body(), 4096).await.unwrap_or_default();
    match String::from_utf8_lossy(&words).trim() {
        "" => Refusal::new(status, status).into_response(),
        words => Refusal::new(status, words).into_response(),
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
        refusal.problem.at = keys;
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

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let (api, began) = (request.extensions().get::<Api>().cloned(), Instant::now());
        let read = tokio::time::timeout(BODY_PATIENCE, Json::from_request(request, state)).await;
        let slow = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body took over a minute");
        let read = read.map_err(slow)?;
        // Or a request that was begun and held back would outlive its token.
        if let Some(api) = api.filter(|api| api.caller.token.is_some() && began.elapsed() > PROMPT)
        {
            api.caller_now().await?;
        }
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
