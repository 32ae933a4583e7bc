//! Between rows and records.

use std::str::FromStr;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::sqlite::SqliteRow;
use sqlx::{Encode, QueryBuilder, Row, Type};

use crate::{Db, Error, Result};

/// Rows in one statement, well within any database's limit on parameters.
pub const CHUNK: usize = 250;

pub fn encode(record: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(record)?)
}

pub fn decode<T: DeserializeOwned>(json: &str) -> Result<T> {
    Ok(serde_json::from_str(json)?)
}

/// The records in the rows' first column.
pub fn records<T: DeserializeOwned>(rows: Vec<SqliteRow>) -> Result<Vec<T>> {
    rows.iter().map(|row| decode(row.try_get(0)?)).collect()
}

pub fn word<T: FromStr>(word: &str) -> Result<T> {
    word.parse().map_err(|_| Error::Damaged(format!("unknown word `{word}`")))
}

/// Appends `(?, ?, …)`.
pub fn push_list<'a, T: Encode<'a, Db> + Type<Db> + 'a>(
    query: &mut QueryBuilder<Db>,
    values: impl IntoIterator<Item = T>,
) {
    let mut list = query.push("(").separated(", ");
    for value in values {
        list.push_bind(value);
    }
    query.push(")");
}
