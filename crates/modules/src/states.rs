//! The states that an SLS file can name.
//!
//! A state is written as a function is, in a `functions!` block, as a plain `fn` that takes a
//! [`Step`] and a `name` and returns an [`Outcome`]. It looks at the host first. If there is
//! something to do and [`Step::is_test`], it says so and changes nothing.

mod acl;
mod alias;
mod alternatives;
mod apache_conf;
mod apache_module;
mod apache_site;
mod archive;
mod cmd;
mod cron;
mod debconf;
pub(crate) mod event;
mod file;
mod firewalld;
mod git;
mod grains;
mod group;
mod host;
mod ini;
mod kmod;
mod locale;
mod module;
mod mount;
mod pip;
mod pkg;
mod pkgrepo;
mod postgres_database;
mod postgres_extension;
mod postgres_privileges;
mod postgres_user;
mod schedule;
mod selinux;
mod service;
mod ssh_auth;
mod ssh_known_hosts;
mod step;
mod sysctl;
mod test;
mod timezone;
mod user;
mod virtualenv;

pub(crate) use brine_states::Outcome;

pub(crate) use self::step::{Memory, Step, Turn};
use crate::catalog::Catalog;

pub(crate) const STATES: Catalog = Catalog(&[
    acl::MODULE,
    alias::MODULE,
    alternatives::MODULE,
    apache_conf::MODULE,
    apache_module::MODULE,
    apache_site::MODULE,
    archive::MODULE,
    cmd::MODULE,
    cron::MODULE,
    debconf::MODULE,
    event::MODULE,
    file::MODULE,
    firewalld::MODULE,
    git::MODULE,
    grains::MODULE,
    group::MODULE,
    host::MODULE,
    ini::MODULE,
    kmod::MODULE,
    locale::MODULE,
    module::MODULE,
    mount::MODULE,
    pip::MODULE,
    pkg::MODULE,
    pkgrepo::MODULE,
    postgres_database::MODULE,
    postgres_extension::MODULE,
    postgres_privileges::MODULE,
    postgres_user::MODULE,
    schedule::MODULE,
    selinux::MODULE,
    service::MODULE,
    ssh_auth::MODULE,
    ssh_known_hosts::MODULE,
    sysctl::MODULE,
    test::MODULE,
    timezone::MODULE,
    user::MODULE,
    virtualenv::MODULE,
]);

/// One line for each state: its name, and the arguments that it has in Salt 3008 on Linux.
const SALT_ARGUMENTS: &str = include_str!("states/salt_arguments.txt");

/// Whether an argument means something to Salt's state of that name.
pub(crate) fn salt_takes(state: &str, argument: &str) -> bool {
    let mut rows = SALT_ARGUMENTS.lines();
    let arguments = rows.find_map(|row| row.strip_prefix(state)?.strip_prefix(' '));
    arguments.is_some_and(|arguments| arguments.split(' ').any(|known| known == argument))
}
