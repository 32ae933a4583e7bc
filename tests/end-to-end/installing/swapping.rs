//! Files that change in the providers folder while the server runs.
