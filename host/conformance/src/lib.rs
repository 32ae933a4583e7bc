//! Runs the provider contract against a live cloud.
