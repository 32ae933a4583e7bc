//! The durable keys and values that a provider keeps for one environment.

use async_trait::async_trait;

use crate::provider::CloudResult;

pub const MAX_KEY_BYTES: usize = 256;
pub const MAX_VALUE_BYTES: usize = 1 << 20;
pub const MAX_TOTAL_BYTES: usize = 64 << 20;
/// The most entries in one scan or write.
pub const MAX_ENTRIES: usize = 4096;

/// None means no value.
pub type Entry = (String, Option<Vec<u8>>);

#[async_trait]
pub trait State: Send + Sync {
    async fn get(&self, key: &str) -> CloudResult<Option<Vec<u8>>>;

    async fn scan(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: u32,
    ) -> CloudResult<Vec<(String, Vec<u8>)>>;

    /// All or nothing: false if a key of `expected` holds something else.
    async fn write(&self, entries: &[Entry], expected: &[Entry]) -> CloudResult<bool>;
}
