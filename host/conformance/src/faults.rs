//! Faults in a provider's HTTP: a reply that is lost after its request has reached the cloud, and
//! a request that is held up on its way there.

use std::sync::{Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use hostler_sandbox::Interference;
use tokio::sync::oneshot;

/// How many replies of one kind of call are lost, each in a call of its own.
pub const MOST_LOSSES: u32 = 4;

#[derive(Default)]
pub struct Faults(Mutex<State>);

#[derive(Default)]
struct State {
    loss: Loss,
    /// For the next write: to say that it has come, and to hear that it may go on.
    hold: Option<(oneshot::Sender<()>, oneshot::Receiver<()>)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Loss {
    #[default]
    None,
    /// Counting starts at the first write.
    AwaitingWrite(u32),
    /// This many replies still get through.
    Counting(u32),
    Done,
}

fn may_write(method: &str) -> bool {
    !["GET", "HEAD"].contains(&method)
}

#[async_trait]
impl Interference for Faults {
    async fn before_request(&self, method: &str) {
        if !may_write(method) {
            return;
        }
        let hold = self.state().hold.take();
        if let Some((has_come, may_go_on)) = hold {
            _ = has_come.send(());
            _ = may_go_on.await;
        }
    }

    fn loses_reply(&self, method: &str) -> bool {
        let mut state = self.state();
        let spared = match state.loss {
            Loss::AwaitingWrite(spared) if may_write(method) => spared,
            Loss::Counting(spared) => spared,
            _ => return false,
        };
        state.loss = spared.checked_sub(1).map_or(Loss::Done, Loss::Counting);
        spared == 0
    }
}

impl Faults {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs a call that loses one reply after `spared` others. False if it had too few.
    pub(crate) async fn losing_in_read<T>(
        &self,
        spared: u32,
        call: impl Future<Output = T>,
    ) -> (T, bool) {
        self.state().loss = Loss::Counting(spared);
        (call.await, self.disarm())
    }

    /// The same, where the look-ups before the first write are not counted.
    pub(crate) async fn losing_in_write<T>(
        &self,
        spared: u32,
        call: impl Future<Output = T>,
    ) -> (T, bool) {
        self.state().loss = Loss::AwaitingWrite(spared);
        (call.await, self.disarm())
    }

    /// Holds the call's first write until `meanwhile` has run. That never runs if it makes no write.
    pub(crate) async fn holding_write<C, T>(
        &self,
        call: impl Future<Output = C>,
        meanwhile: impl Future<Output = T>,
    ) -> (C, Option<T>) {
        let ((has_come, heard), (let_go, may_go_on)) = (oneshot::channel(), oneshot::channel());
        self.state().hold = Some((has_come, may_go_on));
        let call = async {
            let answer = call.await;
            self.disarm();
            answer
        };
        let meanwhile = async {
            heard.await.ok()?;
            let outcome = meanwhile.await;
            _ = let_go.send(());
            Some(outcome)
        };
        tokio::join!(call, meanwhile)
    }

    /// True if a reply was lost.
    pub(crate) fn disarm(&self) -> bool {
        let mut state = self.state();
        state.hold = None;
        std::mem::take(&mut state.loss) == Loss::Done
    }
}
