//! On a real LXD.
