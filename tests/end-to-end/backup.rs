//! Backing up and restoring.
