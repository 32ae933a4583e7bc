//! Tokens, roles, TLS and limits.
