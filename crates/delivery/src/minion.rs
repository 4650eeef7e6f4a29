//! What a minion starts, keeps and sends.
