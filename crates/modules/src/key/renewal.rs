//! A minion's own change of its key.

use std::fs::File;

use brine_os::files::About;
use brine_os::minion_key;
use brine_protocol::files::Ask;

use crate::function::functions;
use crate::job::Job;
use crate::reply::Answer;

functions!(
    /// Replaces the minion's key with a new one of `keysize` bits, for which the old one vouches. It needs no accept,
    /// and interrupts no job. Returns the new fingerprint. It does not lock out a thief who is logged in: delete a stolen key.
    fn renew(job: Job) -> Answer<String> {
        let config = &job.context.config;
        if config.key_file.is_some() {
            return Err("the key in `key_file` is another program's, and is not replaced".into());
        }
        let folder = &config.daemon.pki_dir;
        let _alone = File::open(folder)
            .and_then(|file| file.lock().map(|()| file))
            .about("lock", folder)?;
        // The masters must have recorded the key that is to vouch, and be able to record the next.
        let confirm = || job.new_line()?.ask(&Ask::Identities(None));
        confirm()?;
        let key = minion_key::renew(folder, config.keysize)?;
        confirm().map_err(|cause| {
            format!(
                "the key is replaced here, and the masters record that at the next login: {cause}"
            )
        })?;
        Ok(key.public().fingerprint().to_string())
    }
);
