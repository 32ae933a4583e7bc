//! The `state` interface that guests import.

use hostler_model::provider::{CloudError, ErrorKind};
use hostler_model::state::{Entry, State};

use crate::bindings::{state, types};
use crate::call::Call;

type Answer<T> = Result<T, types::Error>;

fn for_guest(error: CloudError) -> types::Error {
    let kind = match error.kind {
        ErrorKind::Invalid => types::ErrorKind::Invalid,
        _ => types::ErrorKind::Uncertain,
    };
    types::Error { kind, message: error.message, retry_after_ms: None }
}

impl Call {
    fn state(&self) -> Answer<&dyn State> {
        let none = || for_guest(CloudError::new(ErrorKind::Invalid, "this call has no state"));
        self.state.as_deref().ok_or_else(none)
    }
}

impl types::Host for Call {}

impl state::Host for Call {
    async fn get(&mut self, key: String) -> Answer<Option<Vec<u8>>> {
        self.state()?.get(&key).await.map_err(for_guest)
    }

    async fn scan(
        &mut self,
        prefix: String,
        after: Option<String>,
        limit: u32,
    ) -> Answer<Vec<(String, Vec<u8>)>> {
        self.state()?.scan(&prefix, after.as_deref(), limit).await.map_err(for_guest)
    }

    async fn write(&mut self, entries: Vec<Entry>, expected: Vec<Entry>) -> Answer<bool> {
        self.state()?.write(&entries, &expected).await.map_err(for_guest)
    }
}
