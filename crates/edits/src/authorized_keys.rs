//! authorized_keys
