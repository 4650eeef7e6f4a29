//! Reads and edits the text files of a host: crontabs, `/etc/hosts` and the like. Nothing here does
//! I/O. An edit changes what it was asked to, and leaves the rest of the file as it was.

pub mod aliases;
pub mod apt;
pub mod authorized_keys;
pub mod crontab;
pub mod fstab;
pub mod hosts;
pub mod ini;
pub mod known_hosts;
pub mod lines;
pub mod repo;
pub mod rows;
pub mod sysctl;
