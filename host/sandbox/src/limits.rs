//! What one call may use. The time that it may take, waiting included, is the environment's
//! `call-timeout`.

use std::time::Duration;

use wasmtime::ResourceLimiter;

pub const MAX_COMPONENT_BYTES: u64 = 128 << 20;
pub const MEMORY_BYTES: usize = 128 << 20;
/// A running guest gives way to other work this often.
pub const TICK: Duration = Duration::from_millis(20);
/// Time spent computing, in ticks: 10 seconds.
pub const COMPUTE_TICKS: u32 = 500;
pub const HANDLES: usize = 512;
/// Bytes that the host copies out of the guest for one host call or result.
pub const HOST_CALL_FUEL: usize = 32 << 20;
pub const LOG_BYTES: usize = 64 << 10;
pub const LOG_LINES: usize = 200;
/// Over all of an environment's calls.
pub const LOG_LINES_IN_PERIOD: usize = 1000;
pub const LOG_PERIOD: Duration = Duration::from_secs(60);
/// Over all pages of a catalog, or of a list by id or nonce.
pub const GATHERED_BYTES: usize = 32 << 20;
pub const REQUESTS: u32 = 5000;
/// Bytes of replies over the whole call. The host holds them until the guest reads them.
pub const REPLY_BYTES: usize = 256 << 20;
pub const CONCURRENT_REQUESTS: usize = 4;
pub const DESCRIBE_TIME: Duration = Duration::from_secs(15);

const TABLE_ELEMENTS: usize = 1 << 20;

/// Counts over all of a component's memories and tables, of which it may have several.
#[derive(Default)]
pub struct Allowance {
    memory: usize,
    table_elements: usize,
}

impl ResourceLimiter for Allowance {
    fn memory_growing(
        &mut self,
        now: usize,
        wanted: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.memory = self.memory.saturating_add(wanted - now);
        wasmtime::ensure!(
            self.memory <= MEMORY_BYTES,
            "it needs over {} MiB of memory",
            MEMORY_BYTES >> 20
        );
        Ok(true)
    }

    fn table_growing(
        &mut self,
        now: usize,
        wanted: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.table_elements = self.table_elements.saturating_add(wanted - now);
        Ok(self.table_elements <= TABLE_ELEMENTS)
    }

    fn instances(&self) -> usize {
        100
    }

    fn tables(&self) -> usize {
        100
    }

    fn memories(&self) -> usize {
        8
    }
}
