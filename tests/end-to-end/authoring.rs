//! From `provider new` to running machines.
