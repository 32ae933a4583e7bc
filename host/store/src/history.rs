//! The fleet's counts over time.
