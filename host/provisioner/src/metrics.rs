//! What the loops count and time.

use std::time::Duration;

/// A machine has come to run, this long after it was added.
pub fn ran(_environment: &str, _after: Duration) {}
