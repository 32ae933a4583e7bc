//! `provider check`.
