//! Events as they happen, as server-sent events.

use std::time::Duration;

use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event as Message, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use hostler_model::api::{Problem, StreamQuery};
use hostler_model::invalid;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::Filter;
use crate::Api;
use crate::problem::{Parameters, Refusal};

const BATCH: usize = 500;
/// So that many streams cost a busy server little.
const REST: Duration = Duration::from_millis(50);
/// In case word of a commit on another server was lost.
const LOOK_EVERY: Duration = Duration::from_secs(15);

struct Follower {
    api: Api,
    filter: Filter,
    commits: watch::Receiver<()>,
    /// The last sequence number that was dealt with.
    cursor: i64,
}

impl Follower {
    async fn look(&mut self) -> Result<Vec<Message>, Refusal> {
        let reach = self.api.caller_now().await?.reach;
        let (mut snapshot, mut messages) = (self.api.store.read().await?, Vec::new());
        let kept = snapshot.events_kept().await?;
        // A number from the future is from before the database was restored.
        if !(kept.start() - 1..=*kept.end()).contains(&self.cursor) {
            let error = format!("the events after {} are gone; read the state anew", self.cursor);
            self.cursor = self.cursor.clamp(kept.start() - 1, *kept.end());
            let gone = Message::default().event("gone").id(self.cursor.to_string());
            messages.push(gone.data(json!({"error": error}).to_string()));
        }
        if self.cursor < *kept.end() {
            let events = self.filter.page(&mut snapshot, &reach, Some(self.cursor), BATCH).await?;
            self.cursor = events.get(BATCH - 1).map_or(*kept.end(), |last| last.sequence);
            messages.extend(events.iter().map(|event| {
                Message::default().id(event.sequence.to_string()).data(json!(event).to_string())
            }));
        }
        Ok(messages)
    }

    /// The next messages, and itself unless they are the last.
    async fn next(mut self) -> Option<(Vec<Message>, Option<Self>)> {
        while !self.api.stopping.is_cancelled() {
            match self.look().await {
                Ok(messages) if messages.is_empty() => {}
                Ok(messages) => return Some((messages, Some(self))),
                Err(refusal) => {
                    let problem = json!(refusal.problem()).to_string();
                    return Some((vec![Message::default().event("ended").data(problem)], None));
                }
            }
            sleep(REST).await;
            self.api.next_commit(&mut self.commits, Instant::now() + LOOK_EVERY).await;
        }
        None
    }
}

/// Server-sent events. Each unnamed message is an `Event`, with its sequence number as the id.
/// One named `gone` says that events which were asked for are no longer kept, and one named
/// `ended` says why the stream ends; both hold a `Problem`.
#[utoipa::path(get, path = "/v1/events/stream", operation_id = "follow_events",
    params(StreamQuery, ("Last-Event-ID" = Option<i64>, Header, nullable = false, description = "Go on after this event")),
    responses((status = OK, body = String, content_type = "text/event-stream"), (status = "default", body = Problem)))]
pub async fn follow(
    api: Api,
    headers: HeaderMap,
    Parameters(query): Parameters<StreamQuery>,
) -> Result<impl IntoResponse, Refusal> {
    let resumed = headers.get("last-event-id").filter(|id| !id.is_empty()).map(|id| {
        let number = id.to_str().ok().and_then(|id| id.parse().ok());
        number.ok_or_else(|| invalid!("Last-Event-ID is an event's sequence number"))
    });
    let filter = Filter::new(&api, query.environment, query.machine).await?;
    let (commits, opening) = (api.store.commits(), Message::default().comment("open"));
    let (cursor, opening) = match resumed.transpose()?.or(query.after) {
        Some(cursor) => (cursor, opening),
        None => {
            // With this id, a client that loses the stream before its first event misses none.
            let latest = *api.store.read().await?.events_kept().await?.end();
            (latest, opening.id(latest.to_string()))
        }
    };
    let follower = Some(Follower { api, filter, commits, cursor });
    let batches = stream::unfold(follower, |follower| async { follower?.next().await });
    let messages = stream::iter([opening]).chain(batches.flat_map(stream::iter));
    let events = Sse::new(messages.map(Ok::<_, axum::Error>)).keep_alive(KeepAlive::default());
    // Or nginx would hold the messages back.
    Ok(([("x-accel-buffering", "no")], events))
}
