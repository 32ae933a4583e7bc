//! One file for each part. A part returns None where it ends early, at a broken rule.

mod account;
mod instances;
mod lost_replies;
mod ports;
mod release;
mod tending;
mod volumes;

pub use ports::GROUP;

use hostler_model::provider::{CloudResult, ErrorKind};

use crate::report::{Trial, Unmet, describe};

/// Requires that a call was refused with this kind of error.
fn refused<T>(outcome: CloudResult<T>, kind: ErrorKind, call: &str) -> Trial<()> {
    match outcome {
        Err(error) if error.kind == kind => Ok(()),
        Err(error) => Err(Unmet::Broken(format!("{call} failed with {}", describe(&error)))),
        Ok(_) => Err(Unmet::Broken(format!("{call} succeeded"))),
    }
}
