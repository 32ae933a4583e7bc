//! Deletes the records that have served their time.

use jiff::SignedDuration;

use crate::sql::sql;
use crate::{PAGE, Result, Store};

/// An instance that shows after its launch has been forgotten is an orphan, and is left alone.
const CLOSED_RECORDS_LAST: SignedDuration = SignedDuration::from_hours(30 * 24);

impl Store {
    pub async fn prune(&self, environment: &str) -> Result<()> {
        let mut transaction = self.begin(environment).await?;
        let before = (transaction.ledger.now - CLOSED_RECORDS_LAST).as_second();
        let db = &mut transaction.snapshot.db;
        let delete = "DELETE FROM launches WHERE environment = $1 AND NOT open AND opened < $2";
        sql(delete).bind(environment).bind(before).execute(db).await?;
        sql("DELETE FROM machine_counts WHERE environment = $1 AND count = 0")
            .bind(environment)
            .execute(db)
            .await?;

        // While its launch is known, only this record keeps a kept instance from being stopped.
        let select = "SELECT id FROM strays WHERE environment = $1 AND fate IN ('kept', 'replaced') AND since < $2 \
                      AND NOT EXISTS (SELECT 1 FROM launches WHERE launches.nonce = strays.nonce)";
        let ids: Vec<String> = sql(select).bind(environment).bind(before).column(db).await?;
        for ids in ids.chunks(PAGE) {
            transaction.load_instances(&Vec::from_iter(ids.iter().map(String::as_str))).await?;
            transaction.ledger.strays.clear();
            transaction.flush().await?;
        }
        transaction.commit().await.map(drop)
    }
}
