//! The API's tokens, and what they reach.

use std::collections::BTreeSet;

use hostler_model::api::Token;
use hostler_model::event::EventKind;
use hostler_model::invalid;
use hostler_model::ledger::Notes;
use jiff::Timestamp;

pub use crate::orders::receipts::{Earlier, Receipt};
pub use crate::snapshot::search::Search;

use crate::rows::encode;
use crate::sql::sql;
use crate::{Result, Snapshot, Store, write};

/// How long an expired token is still listed, and is refused with that reason.
const EXPIRED_SECONDS_KEPT: i64 = 30 * 86400;

impl Snapshot {
    pub async fn token_with_hash(&mut self, hash: &str) -> Result<Option<Token>> {
        Ok(self.keyed("tokens", None, "hash", &[hash]).await?.pop())
    }

    /// In order of name.
    pub async fn tokens(&mut self, after: &str, limit: usize) -> Result<Vec<Token>> {
        let select = sql("SELECT record FROM tokens WHERE name > $1 ORDER BY name LIMIT $2");
        self.all(select.bind(after).bind(limit as i64)).await
    }

    /// Those that it names, with their hosts' containers, or else those that its pools are in.
    /// None for a token without limits.
    pub async fn environments_of(&mut self, token: &Token) -> Result<Option<BTreeSet<String>>> {
        let (select, names) = match (token.environments.is_empty(), token.pools.is_empty()) {
            (true, true) => return Ok(None),
            (false, false) => return Ok(Some(token.environments.clone())),
            (true, false) => ("SELECT environment FROM pool_flags WHERE name IN ", &token.pools),
            (false, true) => (
                "SELECT e.name FROM environments e WHERE e.host IS NOT NULL \
                 AND (SELECT environment FROM machines WHERE id = e.host) IN ",
                &token.environments,
            ),
        };
        let mut select = sql(select);
        select.push_list(names);
        let found: Vec<String> = select.column(&mut self.db).await?;
        Ok(Some(found.into_iter().chain(token.environments.iter().cloned()).collect()))
    }
}

impl Store {
    /// `words` say what the token may do. An expired token gives up its name.
    pub async fn create_token(&self, token: &Token, hash: &str, words: &str) -> Result<()> {
        let (mut writer, name, now) = (self.write().await?, &token.name, token.created_at);
        let delete = sql("DELETE FROM tokens WHERE expiry < $1 OR (name = $2 AND expiry < $3)");
        let delete = delete.bind(now.as_second() - EXPIRED_SECONDS_KEPT);
        delete.bind(name).bind(now.as_second()).execute(&mut writer.db).await?;
        let insert = sql("INSERT INTO tokens VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING");
        let insert = insert.bind(name).bind(hash).bind(token.expires_at.map(Timestamp::as_second));
        if insert.bind(encode(token)?).execute(&mut writer.db).await? == 0 {
            let cause = invalid!("there is a token `{name}`; revoke it, or choose another name");
            return Err(cause.into());
        }
        self.commit_token(writer, format!("{name}: created, {words}")).await
    }

    /// None where there is no such token.
    pub async fn revoke_token(&self, name: &str) -> Result<Option<Token>> {
        let mut writer = self.write().await?;
        let delete = sql("DELETE FROM tokens WHERE name = $1 RETURNING record").bind(name);
        let Some(token) = writer.all(delete).await?.pop() else { return Ok(None) };
        self.commit_token(writer, format!("{name}: revoked")).await.map(|()| Some(token))
    }

    /// The event belongs to no environment.
    async fn commit_token(&self, mut writer: Snapshot, message: String) -> Result<()> {
        let (mut notes, kind, token) = (Notes::default(), EventKind::Token, self.token.as_deref());
        notes.add(kind, &message, []);
        write::events(&mut writer.db, "", token, Timestamp::now(), notes).await?;
        self.commit(writer).await?;
        tracing::info!(target: "hostler::event", %kind, token, "{message}");
        Ok(())
    }
}
