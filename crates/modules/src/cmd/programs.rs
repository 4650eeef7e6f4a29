//! Which programs the host has.

use crate::function::functions;
use crate::job::Job;
use crate::reply::Answer;
use crate::text::{read, rows};

functions!(
    /// Returns the path of the first program of a list that is installed, or `None`.
    fn which_bin(job: Job, cmds: Vec<String>) -> Answer<Option<String>> {
        let found = cmds.iter().find_map(|name| job.context.which(name));
        Ok(found.map(|path| path.display().to_string()))
    }

    /// Returns the login shells that `/etc/shells` lists.
    fn shells() -> Answer<Vec<String>> {
        let listed = read("/etc/shells").unwrap_or_default();
        let paths = rows(&listed).filter_map(|row| row.first().copied());
        Ok(paths
            .filter(|path| !path.starts_with('#'))
            .map(str::to_owned)
            .collect())
    }
);
