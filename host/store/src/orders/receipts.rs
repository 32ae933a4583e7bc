//! The answers to orders that came with an idempotency key, so that a repeat orders nothing.

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::rows::{decode, encode};
use crate::sql::sql;
use crate::{Result, Snapshot, Transaction};

const SECONDS_KEPT: i64 = 24 * 3600;

pub struct Receipt {
    /// Stands for the key and whose it is.
    pub id: String,
    /// Stands for what was asked.
    pub request: String,
}

pub enum Earlier<T> {
    Unused,
    Answered(T),
    /// The key was used for another request.
    Other,
}

impl Snapshot {
    pub async fn earlier<T: DeserializeOwned>(&mut self, receipt: &Receipt) -> Result<Earlier<T>> {
        let select = sql("SELECT request, answer FROM receipts WHERE id = $1 AND expiry > $2");
        let select = select.bind(&receipt.id).bind(Timestamp::now().as_second());
        Ok(match select.rows::<(String, String)>(&mut self.db).await?.pop() {
            None => Earlier::Unused,
            Some((asked, answer)) if asked == receipt.request => {
                Earlier::Answered(decode(&answer)?)
            }
            Some(_) => Earlier::Other,
        })
    }
}

impl Transaction {
    /// Refused if the key has a receipt already.
    pub async fn keep_receipt(&mut self, receipt: &Receipt, answer: &impl Serialize) -> Result<()> {
        let (db, now) = (&mut self.snapshot.db, Timestamp::now().as_second());
        sql("DELETE FROM receipts WHERE expiry <= $1").bind(now).execute(db).await?;
        let insert = sql("INSERT INTO receipts VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING");
        let insert = insert.bind(&receipt.id).bind(&receipt.request).bind(now + SECONDS_KEPT);
        match insert.bind(encode(answer)?).execute(db).await? {
            0 => Err(hostler_model::invalid!("that idempotency key has been used").into()),
            _ => Ok(()),
        }
    }
}
