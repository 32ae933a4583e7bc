use std::fmt::Display;

use crate::{Error, ErrorKind, Failure};

pub type Result<T> = std::result::Result<T, Error>;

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
