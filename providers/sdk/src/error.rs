use std::fmt::Display;

use crate::{Error, ErrorKind, Failure};

pub type Result<T> = std::result::Result<T, Error>;

/// For a cloud with no batch calls: acts on each id in turn, so that a bad one holds up no other.
/// Once the cloud throttles or refuses the credential, the rest fail in the same way, unsent.
pub fn each_id(ids: &[String], mut act: impl FnMut(&str) -> Result<()>) -> Vec<Failure> {
    let mut failures = Vec::<Failure>::new();
    for id in ids {
        let last = failures.last().map(|failure| &failure.error);
        let halt =
            last.filter(|last| matches!(last.kind, ErrorKind::Throttled | ErrorKind::Unauthorized));
        failures.extend(halt.cloned().or_else(|| act(id).err()).map(|error| error.of(id)));
    }
    failures
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), retry_after_ms: None }
    }

    /// The cloud may have acted.
    pub fn uncertain(message: impl Display) -> Self {
        Self::new(ErrorKind::Uncertain, message)
    }

    /// The same request will never work.
    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// This error, as the failure of one id in a batch.
    pub fn of(self, id: impl Into<String>) -> Failure {
        Failure { id: id.into(), error: self }
    }
}
