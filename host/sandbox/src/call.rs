//! The world that one call sees.

use std::sync::Arc;
use std::time::Instant;

use hostler_model::state::State;
use hostler_model::text::plain;
use wasmtime::component::ResourceTable;
use wasmtime::{Engine, Store, UpdateDeadline};
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use crate::budget::LogQuota;
use crate::http::Gate;
use crate::limits::{self, Allowance};

pub struct Call {
    /// None for `describe`, which runs with no network and no state.
    pub state: Option<Arc<dyn State>>,
    pub gate: Gate,
    output: MemoryOutputPipe,
    log: Arc<LogQuota>,
    allowance: Allowance,
    table: ResourceTable,
    wasi: WasiCtx,
    http: WasiHttpCtx,
}

impl Call {
    pub fn store(
        engine: &Engine,
        gate: Gate,
        state: Option<Arc<dyn State>>,
        log: Arc<LogQuota>,
    ) -> Store<Self> {
        let output = MemoryOutputPipe::new(limits::LOG_BYTES);
        let wasi = WasiCtx::builder()
            .stdout(output.clone())
            .stderr(output.clone())
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .max_random_size(1 << 20)
            .build();
        let mut table = ResourceTable::new();
        table.set_max_capacity(limits::HANDLES);
        let call = Self {
            state,
            gate,
            output,
            log,
            allowance: Allowance::default(),
            table,
            wasi,
            http: WasiHttpCtx::new(),
        };

        let mut store = Store::new(engine, call);
        store.limiter(|call| &mut call.allowance);
        store.set_hostcall_fuel(limits::HOST_CALL_FUEL);
        store.set_epoch_deadline(1);
        let mut ticks = 0;
        store.epoch_deadline_callback(move |_| {
            ticks += 1;
            let allowed = limits::TICK * limits::COMPUTE_TICKS;
            wasmtime::ensure!(ticks <= limits::COMPUTE_TICKS, "it computed for over {allowed:?}");
            // Tokio's own yield lets timers and sockets be served in between.
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
        });
        store
    }
}

impl Drop for Call {
    /// Here, so that a call that traps or is cut off leaves its last words too.
    fn drop(&mut self) {
        let output = self.output.contents();
        let (output, environment) = (String::from_utf8_lossy(&output), self.gate.environment());
        let lines = output.lines().filter(|line| !line.is_empty()).take(limits::LOG_LINES);
        let (allowed, has_run_out) = self.log.take(lines.clone().count(), Instant::now());
        for line in lines.take(allowed) {
            tracing::info!(target: "hostler::provider", %environment, "{}", plain(line, 2000));
        }
        if has_run_out {
            tracing::warn!(target: "hostler::provider", %environment, "it prints too much, and is not logged for up to a minute");
        }
    }
}

impl WasiView for Call {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl WasiHttpView for Call {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { ctx: &mut self.http, table: &mut self.table, hooks: &mut self.gate }
    }
}
