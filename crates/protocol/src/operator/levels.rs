//! The level of each request and response.

use super::{KeyRequest, Publish, Request, Response};
use crate::Outcome;
use crate::{FailureKind, Level, Leveled};

impl Leveled for Request {
    fn level(&self) -> Level {
        match self {
            Self::Keys { request, .. } => request.level(),
            Self::Publish(publish) => publish.level(),
            Self::Ca(crate::ca::CaRequest::Extend { .. }) => Level::TWO,
            Self::As { request, .. } => request.level(),
            Self::Ca(_)
            | Self::Status
            | Self::Tree { .. }
            | Self::Resolve { .. }
            | Self::LookupJob { .. }
            | Self::ListJobs { .. }
            | Self::ActiveJobs { .. }
            | Self::Operate { .. }
            | Self::Verify
            | Self::Backup { .. }
            | Self::Events
            | Self::UplinkKey
            | Self::PinUplink { .. }
            | Self::Link { .. }
            | Self::LogIn { .. }
            | Self::LogOut(_)
            | Self::CheckToken(_) => Level::ONE,
            Self::Upgrade { .. }
            | Self::Revisions(_)
            | Self::Work(_)
            | Self::View(_)
            | Self::Audit(_)
            | Self::RotateRoot(_)
            | Self::LogOutUser(_)
            | Self::ReleaseLogins
            | Self::InBranch { .. } => Level::TWO,
        }
    }
}

impl Leveled for KeyRequest {
    fn level(&self) -> Level {
        match self {
            Self::List { .. }
            | Self::Change { .. }
            | Self::Rotate { .. }
            | Self::Import { .. }
            | Self::PreviewImport { .. }
            | Self::Log { .. } => Level::ONE,
            Self::Enrol(_) | Self::LatestLog { .. } => Level::TWO,
        }
    }
}

impl Leveled for Publish {
    fn level(&self) -> Level {
        let is_plain = self.revision.is_none() && self.metadata.is_none() && self.wave_of.is_none();
        let chosen = if is_plain { Level::ONE } else { Level::TWO };
        self.needs.max(self.target.level()).max(chosen)
    }
}

impl Leveled for Response {
    fn level(&self) -> Level {
        match self {
            Self::Outcomes(outcomes) => Level::of_all(outcomes.iter().map(|(_, outcome)| outcome)),
            Self::Jobs(jobs) => Level::of_all(jobs.iter().map(|job| &job.target)),
            Self::Active(job) => job.summary.target.level(),
            Self::Backup(heading) if !heading.generations.is_empty() => Level::TWO,
            Self::ClusterKey(_)
            | Self::Keys(_)
            | Self::Changed { .. }
            | Self::ImportPreview(_)
            | Self::Log(_)
            | Self::Ca(_)
            | Self::Status(_)
            | Self::Tree(_)
            | Self::Operated(_)
            | Self::Verified(_)
            | Self::Backup(_)
            | Self::Records(_)
            | Self::Uplink { .. }
            | Self::LoggedIn { .. }
            | Self::NoMatch
            | Self::BadTarget(_)
            | Self::Matched(_)
            | Self::Notice(_)
            | Self::Ticket(_)
            | Self::Job { .. }
            | Self::Events(_)
            | Self::Chunk(..)
            | Self::Working
            | Self::Done
            | Self::Failed(_)
            | Self::Denied(_) => Level::ONE,
            Self::Upgraded(_)
            | Self::Error(_)
            | Self::Document(_)
            | Self::AuditSegment(..)
            | Self::Revision(_)
            | Self::Exported(_)
            | Self::Pieces(_)
            | Self::Relayed(_) => Level::TWO,
        }
    }
}

impl Response {
    /// Whether it ends an answer.
    pub fn is_last(&self) -> bool {
        matches!(
            self,
            Self::Done | Self::Error(_) | Self::Failed(_) | Self::Denied(_)
        )
    }

    /// What to send to a peer that understands no more than `level`. A response that has no form
    /// at that level becomes a failure that says so.
    pub fn for_level(self, level: Level) -> Self {
        match self {
            response if response.level() <= level => response,
            Self::Error(failure) => Self::Failed(failure.message),
            // Both say what `Offline` does: the minion never got the job, and will not run it.
            Self::Outcomes(mut outcomes) => {
                for (_, outcome) in &mut outcomes {
                    if matches!(outcome, Outcome::Cancelled | Outcome::Skipped) {
                        *outcome = Outcome::Offline(None);
                    }
                }
                Self::Outcomes(outcomes)
            }
            response => Self::Error(FailureKind::NeedsUpgrade.because(format!(
                "the answer needs level {}, and the program that asked has level {level}; upgrade it",
                response.level()
            )))
            .for_level(level),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Failure;

    #[test]
    fn a_peer_of_level_1_gets_the_same_message_without_the_kind_or_is_told_to_upgrade() {
        let error = || Response::Error(Failure::no_quorum());
        assert!(matches!(error().for_level(Level::TWO), Response::Error(_)));
        assert!(matches!(
            error().for_level(Level::ONE),
            Response::Failed(message) if message == Failure::no_quorum().message
        ));
        assert!(matches!(
            Response::Upgraded(Level::TWO).for_level(Level::ONE),
            Response::Failed(message) if message.contains("needs level 2") && message.contains("upgrade")
        ));
    }
}
