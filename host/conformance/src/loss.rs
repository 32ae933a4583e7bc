//! Chooses the HTTP reply that the provider does not get. The request itself reaches the cloud.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// How many replies of one kind of call are lost, each in a call of its own.
pub const MOST_LOSSES: u32 = 4;

#[derive(Default)]
pub struct Loss(Mutex<State>);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Idle,
    /// Counting starts at the first request that may write.
    AwaitingWrite(u32),
    /// This many replies still get through.
    Counting(u32),
    Lost,
}

impl Loss {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// To be asked once for each reply, with its request's method.
    pub fn takes(&self, method: &str) -> bool {
        let mut state = self.state();
        let spared = match *state {
            State::AwaitingWrite(spared) if !["GET", "HEAD"].contains(&method) => spared,
            State::Counting(spared) => spared,
            _ => return false,
        };
        *state = spared.checked_sub(1).map_or(State::Lost, State::Counting);
        spared == 0
    }

    /// Runs a call that loses one reply after `spared` others. False if it had too few.
    pub(crate) async fn in_read<T>(&self, spared: u32, call: impl Future<Output = T>) -> (T, bool) {
        *self.state() = State::Counting(spared);
        (call.await, self.disarm())
    }

    /// The same, where the look-ups before the first write are not counted.
    pub(crate) async fn in_write<T>(
        &self,
        spared: u32,
        call: impl Future<Output = T>,
    ) -> (T, bool) {
        *self.state() = State::AwaitingWrite(spared);
        (call.await, self.disarm())
    }

    pub(crate) fn disarm(&self) -> bool {
        std::mem::take(&mut *self.state()) == State::Lost
    }
}
