//! What becomes of the options in a file that was written for Salt.

pub(crate) mod paths;

use crate::read;
use crate::yaml::{Content, Node};

/// The names of Salt's options, with white space between them.
const NAMES: &str = include_str!("salt/options.txt");

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    NAMES.split_whitespace()
}

/// The daemon whose files are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Master,
    Minion,
}

impl Role {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Master => "master",
            Self::Minion => "minion",
        }
    }
}

/// Why it would be unsafe to ignore this option, if it would.
///
/// `knows_cluster` says that a minion trusts only the cluster of its `master_finger`.
pub(crate) fn danger(
    role: Role,
    name: &str,
    value: &Node,
    knows_cluster: bool,
) -> Option<&'static str> {
    use Role::{Master, Minion};
    let text = read::text(value).unwrap_or_default().trim();
    let cause = match (role, name) {
        _ if is_off(value) => return None,
        (Master, "publisher_acl_blacklist" | "client_acl_blacklist") => {
            "Brine would let these users and functions through"
        }
        (Master, "disable_runners" | "disable_wheels") => "Brine would still offer these functions",
        (Master, "max_minions") if !text.starts_with('-') => "Brine would admit more minions",
        (Master, "key_pass" | "cluster_key_pass") => {
            "Brine would store its key without a passphrase"
        }
        (Master, "ssl") if requires_certificate(value) => {
            "Brine would admit minions without a certificate"
        }
        (Minion, "disable_modules" | "whitelist_modules") => "Brine would still run every function",
        (Minion, "cmd_blacklist_glob" | "cmd_whitelist_glob") => {
            "Brine would still run every command"
        }
        (Minion, "grains_blacklist" | "disable_grains") => "Brine would still report every grain",
        (Minion, "sudo_user") if text != "root" => {
            "Brine would run jobs as the minion's own user, which `user` sets"
        }
        (Minion, "verify_master_pubkey_sign") if !knows_cluster => FIRST_CLUSTER,
        (Minion, "ssl") if requires_certificate(value) && !knows_cluster => FIRST_CLUSTER,
        (_, "fips_mode") => "Brine would use cryptography that is not FIPS-validated",
        _ => return None,
    };
    Some(cause)
}

const FIRST_CLUSTER: &str =
    "without `master_finger`, or with `open_mode`, Brine would trust the first cluster it reaches";

/// What the reader should know about an option of Salt's that is ignored.
pub(crate) fn remark(name: &str) -> Option<&'static str> {
    Some(match name {
        "client_acl" | "sudo_acl" | "peer" | "peer_run" => "nobody gets the access that it grants",
        "autosign_grains_dir" | "autosign_grains" => "no key is accepted for its grains",
        "require_minion_sign_messages"
        | "minion_sign_messages"
        | "drop_messages_signature_fail"
        | "sign_pub_messages" => "jobs and returns are always authenticated",
        "verify_master_pubkey_sign" | "always_verify_signature" | "master_sign_pubkey" => {
            "a minion checks its cluster's key at every login"
        }
        "ssl" | "transport" => "connections always use TLS",
        "allow_minion_key_revoke" => "a minion can never delete its own key",
        "rotate_aes_key" => "deleting an accepted key always rotates the AES key",
        "job_cache" | "master_job_cache" | "ext_job_cache" => {
            "jobs and their results are always stored in data_dir"
        }
        "random_master"
        | "master_shuffle"
        | "master_tries"
        | "master_failback"
        | "master_alive_interval"
        | "auth_tries" => "a minion moves between its masters by itself, and never gives up",
        _ => return None,
    })
}

/// Whether the value asks for nothing: it is false, zero or empty, or holds only what is empty.
pub(crate) fn is_off(value: &Node) -> bool {
    is_empty(value) || read::boolean(value) == Ok(false) || read::text(value) == Ok("None")
}

fn is_empty(value: &Node) -> bool {
    match &value.content {
        Content::Scalar(_) => value.is_nothing(),
        Content::List(items) => items.is_empty(),
        Content::Mapping(mapping) => mapping.values().all(is_empty),
    }
}

fn requires_certificate(ssl: &Node) -> bool {
    let Content::Mapping(ssl) = &ssl.content else {
        return false;
    };
    let is_lax = |node| matches!(read::text(node), Ok("CERT_NONE" | "CERT_OPTIONAL"));
    ssl.get("cert_reqs")
        .is_some_and(|node| !is_off(node) && !is_lax(node))
}
