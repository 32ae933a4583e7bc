//! Limits on how often each caller may ask. Each server counts for itself.

use std::collections::HashMap;
use std::hash::Hash;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use hostler_model::ids::MachineId;

use crate::problem::Refusal;

const USUAL: Rate = Rate { per_second: 1000, burst_seconds: 10 };
/// Each of a machine's requests is a write.
const MACHINE: Rate = Rate { per_second: 2, burst_seconds: 60 };
const FAILURES: Rate = Rate { per_second: 10, burst_seconds: 50 };

#[derive(Clone, Copy)]
struct Rate {
    per_second: u32,
    /// This many seconds' worth may come at once.
    burst_seconds: u64,
}

/// The other end of a connection.
pub struct Peer {
    /// For IPv6, its /64: one host may have all of that.
    pub address: IpAddr,
    vouched: AtomicBool,
}

impl Peer {
    pub fn new(address: IpAddr) -> Self {
        let address = match address.to_canonical() {
            IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()),
            address => address,
        };
        Self { address, vouched: false.into() }
    }

    pub(super) fn vouch(&self) {
        self.vouched.store(true, Relaxed);
    }

    /// No good token has come over this connection yet.
    pub fn is_stranger(&self) -> bool {
        !self.vouched.load(Relaxed)
    }
}

/// For each key, when all that it has spent is paid off.
struct Debts<K>(Mutex<HashMap<K, Instant>>);

impl<K> Default for Debts<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq> Debts<K> {
    /// Spends one request, or else gives the wait until it could.
    fn spend(&self, key: K, rate: Rate, now: Instant) -> Result<(), Duration> {
        let mut debts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if debts.len() == debts.capacity() {
            debts.retain(|_, paid| *paid > now);
            let room = debts.len();
            debts.reserve(room);
        }
        let paid = debts.entry(key).or_insert(now);
        let next = now.max(*paid) + Duration::from_secs(1) / rate.per_second;
        let wait = next.duration_since(now + Duration::from_secs(rate.burst_seconds));
        wait.is_zero().then(|| *paid = next).ok_or(wait)
    }

    fn owed(&self, key: &K) -> Duration {
        let debts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        debts.get(key).map_or(Duration::ZERO, |paid| paid.duration_since(Instant::now()))
    }
}

#[derive(Default)]
pub struct Limits {
    /// 0 for the default.
    per_second: AtomicU32,
    tokens: Debts<String>,
    strangers: Debts<IpAddr>,
    machines: Debts<MachineId>,
    failures: Debts<IpAddr>,
    suspects: tokio::sync::Mutex<()>,
}

fn count<K: Hash + Eq>(debts: &Debts<K>, key: K, rate: Rate, what: &str) -> Result<(), Refusal> {
    debts.spend(key, rate, Instant::now()).map_err(|wait| {
        Refusal::too_many(
            wait,
            format!("too many {what}: the limit is {} a second", rate.per_second),
        )
    })
}

impl Limits {
    pub fn set_rate(&self, per_second: Option<NonZeroU32>) {
        self.per_second.store(per_second.map_or(0, NonZeroU32::get), Relaxed);
    }

    fn rate(&self) -> Rate {
        let set = NonZeroU32::new(self.per_second.load(Relaxed));
        Rate { per_second: set.map_or(USUAL.per_second, NonZeroU32::get), ..USUAL }
    }

    pub(super) fn count_request(&self, token: &str) -> Result<(), Refusal> {
        count(&self.tokens, token.into(), self.rate(), "requests with this token")
    }

    /// Not the operator's to lower: all the machines of a launch check in at once, with one secret.
    pub(super) fn count_launch(&self, nonce: &str) -> Result<(), Refusal> {
        count(&self.tokens, nonce.into(), USUAL, "check-ins of this launch")
    }

    pub(super) fn count_stranger(&self, peer: &Peer) -> Result<(), Refusal> {
        count(&self.strangers, peer.address, self.rate(), "requests from this address")
    }

    pub(super) fn count_machine(&self, id: MachineId) -> Result<(), Refusal> {
        count(&self.machines, id, MACHINE, "requests from this machine")
    }

    pub(super) fn count_failure(&self, peer: &Peer) -> Result<(), Refusal> {
        count(&self.failures, peer.address, FAILURES, "wrong tokens from this address")
    }

    /// Addresses that send many bad tokens take turns, and so tie up one database connection.
    pub(super) async fn turn(&self, peer: &Peer) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        let suspect = self.failures.owed(&peer.address).as_secs() > FAILURES.burst_seconds / 2;
        if suspect { Some(self.suspects.lock().await) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_allowed_and_then_the_rate_and_paid_debts_are_forgotten() {
        let (debts, start) = (Debts::default(), Instant::now());
        let rate = Rate { per_second: 2, burst_seconds: 5 };
        let allowed = |now| (0..100).filter(|_| debts.spend(0, rate, now).is_ok()).count();
        assert_eq!(allowed(start), 10);
        assert_eq!(debts.spend(0, rate, start), Err(Duration::from_millis(500)));
        assert_eq!(allowed(start + Duration::from_secs(2)), 4);
        for key in 1..10_000 {
            debts.spend(key, rate, start + Duration::from_secs(key)).unwrap();
        }
        assert!(debts.0.lock().unwrap().len() < 100);
    }
}
