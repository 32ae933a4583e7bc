//! The API's tokens.
