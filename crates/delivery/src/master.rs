//! What a master sends to which minion, and what it records.
