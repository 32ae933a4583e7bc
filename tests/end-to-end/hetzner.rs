//! The Hetzner example.
