//! `Idempotency-Key`: a repeated request gets the first answer, and orders nothing.

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use hostler_model::agent::hash;
use hostler_model::invalid;
use hostler_store::Transaction;
use hostler_store::tokens::{Earlier, Receipt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use crate::Api;
use crate::problem::{Refusal, Reply};

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct Idempotency {
    /// For 24 hours, a repeat with this key and token gets the first answer, and orders nothing.
    #[param(rename = "Idempotency-Key", min_length = 1, max_length = 255, nullable = false)]
    key: Option<String>,
}

impl FromRequestParts<()> for Idempotency {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, (): &()) -> Result<Self, Refusal> {
        let read = |value: &axum::http::HeaderValue| {
            let key = value.to_str().ok().filter(|key| (1..=255).contains(&key.len()));
            key.map(String::from)
                .ok_or_else(|| invalid!("an Idempotency-Key is 1 to 255 characters of ASCII"))
        };
        Ok(Self { key: parts.headers.get("idempotency-key").map(read).transpose()? })
    }
}

async fn earlier<T: DeserializeOwned>(api: &Api, receipt: &Receipt) -> Result<Option<T>, Refusal> {
    match api.store.read().await?.earlier(receipt).await? {
        Earlier::Unused => Ok(None),
        Earlier::Answered(answer) => Ok(Some(answer)),
        Earlier::Other => Err(Refusal::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            "that Idempotency-Key was used for a different request",
        )),
    }
}

impl Idempotency {
    /// Commits the order that `prepare` gives, together with its answer.
    pub async fn once<T: Serialize + DeserializeOwned + Sync>(
        self,
        api: &Api,
        request: impl Serialize,
        prepare: impl Future<Output = Result<(Transaction, T), Refusal>>,
    ) -> Reply<T> {
        let receipt = self.key.map(|key| Receipt {
            id: hash(&format!("{} {key}", api.caller.hash)),
            request: hash(&serde_json::json!(request).to_string()),
        });
        let place = async {
            let (mut order, answer) = prepare.await?;
            if let Some(receipt) = &receipt {
                order.keep_receipt(receipt, &answer).await?;
            }
            order.commit().await?;
            Ok(Json(answer))
        };
        let Some(receipt) = &receipt else { return place.await };
        if let Some(answer) = earlier(api, receipt).await? {
            return Ok(Json(answer));
        }
        match place.await {
            // A twin of this request may have come first.
            Err(refusal) => earlier(api, receipt).await?.map(Json).ok_or(refusal),
            placed => placed,
        }
    }
}
