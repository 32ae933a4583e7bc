//! Containers on machines.
