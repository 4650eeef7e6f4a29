//! End-to-end tests: the real programs, RocksDB and nats-server, on loopback.

mod access;
mod api;
mod batches;
mod ca;
mod cluster;
mod commands;
mod copies;
mod drills;
mod events;
mod failover;
mod formats;
mod functions;
mod imports;
mod insider;
mod jobs;
mod keys;
mod lab;
mod levels;
mod manual;
mod operations;
mod policy;
mod programs;
mod promises;
mod restore;
mod rotation;
mod salt;
mod ssh;
mod startup;
mod swarm;
mod tiers;
mod users;
mod web;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
