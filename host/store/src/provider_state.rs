//! The keys and values that providers keep.

use async_trait::async_trait;
use hostler_model::invalid;
use hostler_model::provider::{CloudError, CloudResult, ErrorKind};
use hostler_model::state::{
    Entry, MAX_ENTRIES, MAX_KEY_BYTES, MAX_TOTAL_BYTES, MAX_VALUE_BYTES, State,
};

use crate::sql::{Db, sql};
use crate::{Error, Result, Store};

pub struct ProviderState {
    store: Store,
    environment: String,
}

fn for_provider(error: impl Into<Error>) -> CloudError {
    match error.into() {
        Error::Refused(cause) => CloudError::new(ErrorKind::Invalid, cause.0),
        failure => CloudError::uncertain(failure.to_string()),
    }
}

impl ProviderState {
    pub fn new(store: Store, environment: &str) -> Self {
        Self { store, environment: environment.into() }
    }

    async fn value(&self, db: &mut Db, key: &str) -> Result<Option<Vec<u8>>> {
        let select = "SELECT value FROM provider_state WHERE environment = $1 AND key = $2";
        Ok(sql(select).bind(&self.environment).bind(key).column(db).await?.pop())
    }

    async fn write_all(&self, entries: &[Entry], expected: &[Entry]) -> Result<bool> {
        let oversized = |(key, value): &Entry| {
            key.len() > MAX_KEY_BYTES
                || key.contains('\0')
                || value.as_ref().is_some_and(|v| v.len() > MAX_VALUE_BYTES)
        };
        if entries.len().max(expected.len()) > MAX_ENTRIES || entries.iter().any(oversized) {
            return Err(invalid!(
                "a write to state takes {MAX_ENTRIES} entries, with keys of {MAX_KEY_BYTES} bytes \
                 and no NUL, and values of {MAX_VALUE_BYTES}"
            )
            .into());
        }
        let mut writer = self.store.write().await?;
        self.store.check_fence(&writer.environment(&self.environment).await?)?;
        let mut db = writer.db;
        for (key, value) in expected {
            if self.value(&mut db, key).await? != *value {
                return Ok(false);
            }
        }
        let mut growth = 0;
        for (key, value) in entries {
            // The 64 stands for a row's overhead, so that empty values are not free.
            let size = |value: &Vec<u8>| (key.len() + value.len() + 64) as i64;
            let old = self.value(&mut db, key).await?;
            growth += value.as_ref().map_or(0, size) - old.as_ref().map_or(0, size);
            let statement = match value {
                Some(value) => sql("INSERT INTO provider_state VALUES ($1, $2, $3) \
                     ON CONFLICT (environment, key) DO UPDATE SET value = excluded.value")
                .bind(&self.environment)
                .bind(key)
                .bind(value.as_slice()),
                None => sql("DELETE FROM provider_state WHERE environment = $1 AND key = $2")
                    .bind(&self.environment)
                    .bind(key),
            };
            statement.execute(&mut db).await?;
        }
        let update = "UPDATE environments SET state_bytes = state_bytes + $1 WHERE name = $2 \
                      RETURNING state_bytes";
        let update = sql(update).bind(growth).bind(&self.environment);
        let total: i64 = update.value(&mut db).await?;
        if total > MAX_TOTAL_BYTES as i64 {
            return Err(
                invalid!("the provider's state is full, at {} MiB", MAX_TOTAL_BYTES >> 20).into()
            );
        }
        db.commit().await?;
        Ok(true)
    }
}

#[async_trait]
impl State for ProviderState {
    async fn get(&self, key: &str) -> CloudResult<Option<Vec<u8>>> {
        let mut db = self.store.read().await.map_err(for_provider)?.db;
        self.value(&mut db, key).await.map_err(for_provider)
    }

    async fn scan(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: u32,
    ) -> CloudResult<Vec<(String, Vec<u8>)>> {
        if limit as usize > MAX_ENTRIES {
            return Err(for_provider(invalid!(
                "a scan of state takes at most {MAX_ENTRIES} entries"
            )));
        }
        let select = "SELECT key, value FROM provider_state WHERE environment = $1 \
                      AND key >= $2 AND key <= $3 AND ($4 IS NULL OR key > $4) ORDER BY key LIMIT $5";
        let last = prefix.to_owned() + &char::MAX.to_string().repeat(MAX_KEY_BYTES / 4);
        let select = sql(select).bind(&self.environment).bind(prefix.max(after.unwrap_or("")));
        let select = select.bind(last).bind(after).bind(i64::from(limit));
        select
            .rows(&mut self.store.read().await.map_err(for_provider)?.db)
            .await
            .map_err(for_provider)
    }

    async fn write(&self, entries: &[Entry], expected: &[Entry]) -> CloudResult<bool> {
        self.write_all(entries, expected).await.map_err(for_provider)
    }
}
