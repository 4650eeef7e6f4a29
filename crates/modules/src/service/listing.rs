//! Further lists of units.

use crate::function::functions;
use crate::job::Job;
use crate::reply::Answer;

functions!(
    /// Returns the names of the units that cannot be enabled, as only others start them.
    async fn get_static(job: Job) -> Answer<Vec<String>> {
        super::installed(&job, |row| row.get(1) == Some(&"static")).await
    }
);
