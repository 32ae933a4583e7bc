//! LXD and Incus.
