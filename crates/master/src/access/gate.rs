//! What each request needs. No match here has a default arm, so a new request has to be placed.

use brine_access::Power;
use brine_jobflow::jobs::Publisher;
use brine_protocol::Call;
use brine_protocol::access::Denial;
use brine_protocol::audit::AuditRequest;
use brine_protocol::ca::CaRequest;
use brine_protocol::enrol::{EnrolRequest, Terms};
use brine_protocol::keys::{KeyAction, KeyState};
use brine_protocol::operator::Publish;
use brine_protocol::operator::{KeyRequest, Request, RevisionRequest};
use brine_protocol::view::ViewRequest;
use brine_protocol::work::WorkRequest;

use super::Principal;

impl Principal {
    /// Checks all that can be checked without the roster or the history. A job is checked again once
    /// its target is resolved.
    pub(crate) fn admit(&self, request: &Request) -> Result<(), Denial> {
        match request {
            Request::Keys { request, .. } => self.admit_to_keys(request),
            Request::Ca(request) => match request {
                CaRequest::List { .. }
                | CaRequest::Inventory
                | CaRequest::Bundle
                | CaRequest::Crl => self.require(Power::ListCertificates),
                CaRequest::Sign { .. } | CaRequest::Generate { .. } => {
                    self.require(Power::SignCertificates)
                }
                CaRequest::Revoke(_)
                | CaRequest::RevokeSerial(_)
                | CaRequest::Withdraw(_)
                | CaRequest::Clean(_) => self.require(Power::RevokeCertificates),
                CaRequest::Import { .. } | CaRequest::Adopt(_) | CaRequest::Extend { .. } => {
                    self.require_owner()
                }
            },
            Request::Status | Request::Tree { .. } => self.require(Power::ViewCluster),
            Request::Operate { .. }
            | Request::Upgrade { .. }
            | Request::Verify
            | Request::LogOutUser(_) => self.require(Power::OperateCluster),
            Request::Revisions(request) => match request {
                RevisionRequest::Update { .. }
                | RevisionRequest::Rollback { .. }
                | RevisionRequest::DropInherited => self.require(Power::PublishRevisions),
                RevisionRequest::Environments { .. } | RevisionRequest::Paths { .. }
                    if self.rights.has(Power::ListFiles) =>
                {
                    Ok(())
                }
                RevisionRequest::Find { .. }
                | RevisionRequest::Environments { .. }
                | RevisionRequest::List
                | RevisionRequest::Paths { .. }
                | RevisionRequest::Diff { .. } => self.require(Power::ReadRevisions),
                RevisionRequest::Pillar { .. } => self.require(Power::ShowPillar),
                RevisionRequest::Drift(_) => self.require(Power::ShowDrift),
                RevisionRequest::Mine { .. } => self.require(Power::ReadMine),
                RevisionRequest::LeavePart(_) | RevisionRequest::MakeParcel(_) => {
                    self.check_call(&Call::from_list("cp.recv_parcel", &[]))
                }
                RevisionRequest::Export { .. } | RevisionRequest::Relay(_) => self.require_owner(),
            },
            Request::Publish(publish) => self.admit_to_publish(publish),
            Request::Resolve { .. } if self.rights.may_publish() => Ok(()),
            Request::Resolve { .. } => Err(self.deny("no function is granted on any minion")),
            // Every user may look up their own jobs. The lookup checks whose job it is.
            Request::LookupJob { .. } if self.may_have_jobs() => Ok(()),
            Request::LookupJob { .. } => self.require(Power::LookUpJobs),
            Request::ListJobs { .. } | Request::ActiveJobs { .. } => self.require(Power::ListJobs),
            Request::Events => self.require(Power::WatchEvents),
            Request::Work(request) => self.admit_to_work(request),
            Request::View(request) => self.admit_to_view(request),
            Request::Audit(
                AuditRequest::Search(_) | AuditRequest::Read { .. } | AuditRequest::Verify,
            ) => self.require(Power::ReadAudit),
            // A branch judges by its own lists, which may allow more than this operator's grants do.
            Request::InBranch { request, .. } if matches!(**request, Request::View(ref view) if !matches!(view, ViewRequest::Cluster)) => {
                Err(self.deny("a branch does not answer this"))
            }
            // A branch does not know whose job is whose here.
            Request::InBranch { request, .. } if matches!(**request, Request::LookupJob { .. }) => {
                self.require(Power::LookUpJobs)
            }
            Request::InBranch { request, .. } if request.is_lookup() => self.admit(request),
            Request::InBranch { .. } => Err(self.deny("a branch answers only lookups")),
            // Each hands out a key, or speaks for another.
            Request::Backup { .. }
            | Request::Audit(AuditRequest::Segments | AuditRequest::NoteRefusedLogin { .. })
            | Request::RotateRoot(_)
            | Request::ReleaseLogins
            | Request::UplinkKey
            | Request::PinUplink { .. }
            | Request::Link { .. }
            | Request::LogIn { .. }
            | Request::LogOut(_)
            | Request::CheckToken(_)
            | Request::As { .. } => self.require_owner(),
        }
    }

    fn admit_to_publish(&self, publish: &Publish) -> Result<(), Denial> {
        // To choose a revision is as good as to publish it for those minions.
        if publish.revision.is_some() {
            self.require(Power::PublishRevisions)?;
        }
        self.check_call(&publish.call)
    }

    fn admit_to_work(&self, request: &WorkRequest) -> Result<(), Denial> {
        use WorkRequest::*;
        match request {
            Rollout(rollout) => self.admit_to_publish(&rollout.0),
            Batch(publish) => self.admit_to_publish(publish),
            Orchestrate { .. } => self.require(Power::Orchestrate),
            // The call itself passes this gate when it is made.
            Runner { call, .. } => match Power::of_runner(&call.function) {
                Some(power) => self.require(power),
                None => self.check_call(&Call::from_list("test.ping", &[])),
            },
            // Each checks whose job it is.
            Attach(_) | Pause { .. } | Cancel { .. } if self.may_have_jobs() => Ok(()),
            Attach(_) => self.require(Power::LookUpJobs),
            Pause { .. } | Cancel { .. } => self.require(Power::ControlJobs),
            Outcomes(_) | JobsOf(_) => self.require(Power::ListJobs),
            Presence => self.require(Power::ViewMinions),
            Grains(_) => self.require(Power::ViewGrains),
            Fire { .. } => self.require(Power::FireEvents),
            // As in Salt, whoever can log in may call a hook.
            Hook { .. } if !self.rights.is_empty() => Ok(()),
            Hook { .. } => Err(self.deny("no grant allows this user anything")),
            Events { .. } => self.require(Power::WatchEvents),
            Reactors | TryReactors { .. } | Schedule => self.require(Power::ViewAutomation),
        }
    }

    fn admit_to_view(&self, request: &ViewRequest) -> Result<(), Denial> {
        let has = |power| self.rights.has(power);
        match request {
            ViewRequest::Rights => Ok(()),
            ViewRequest::Options => self.require(Power::ViewOptions),
            ViewRequest::Cluster => self.require(Power::ViewCluster),
            // Each row has only what the grants allow.
            ViewRequest::Minions(_) if has(Power::ViewGrains) || has(Power::ShowDrift) => Ok(()),
            ViewRequest::Minions(_) | ViewRequest::Absent => self.require(Power::ViewMinions),
            ViewRequest::Jobs(_) if self.may_have_jobs() => Ok(()),
            ViewRequest::Jobs(_) => self.require(Power::ListJobs),
        }
    }

    /// A runner in the background is a job too.
    fn may_have_jobs(&self) -> bool {
        !self.rights.is_empty()
    }

    pub(crate) fn admit_to_keys(&self, request: &KeyRequest) -> Result<(), Denial> {
        match request {
            KeyRequest::List { .. } | KeyRequest::Log { .. } | KeyRequest::LatestLog { .. } => {
                self.require(Power::ListKeys)
            }
            KeyRequest::Enrol(request) => match request {
                EnrolRequest::Ephemerals => self.require(Power::ListKeys),
                EnrolRequest::MarkEphemeral { .. } => self.require(Power::DeleteKeys),
                EnrolRequest::Tokens | EnrolRequest::RevokeToken(_) => self.require(Power::Enrol),
                EnrolRequest::Seed { replaces, .. }
                | EnrolRequest::NewToken(_, Terms { replaces, .. }) => {
                    self.require(Power::Enrol)?;
                    if *replaces {
                        self.require(Power::DeleteKeys)?;
                    }
                    match request {
                        EnrolRequest::NewToken(_, terms) if terms.is_for_branch => {
                            self.require(Power::AdmitBranches)
                        }
                        _ => Ok(()),
                    }
                }
            },
            // An import sets any key to any state.
            KeyRequest::Import { .. } | KeyRequest::PreviewImport { .. } => self.require_owner(),
            KeyRequest::Rotate { .. } => self.require(Power::RotateAesKey),
            KeyRequest::Change { action, keys, .. } => match action {
                KeyAction::Delete => self.require(Power::DeleteKeys),
                KeyAction::Reject => self.require(Power::RejectKeys),
                KeyAction::Accept => {
                    self.require(Power::AcceptKeys)?;
                    // That deletes the key which holds the id.
                    if keys.iter().any(|key| key.state == KeyState::Denied) {
                        self.require(Power::DeleteKeys)?;
                    }
                    // A branch can list any id, and is then sent the jobs for it.
                    if keys.iter().any(|key| key.id.is_branch()) {
                        self.require(Power::AdmitBranches)?;
                    }
                    Ok(())
                }
            },
        }
    }

    pub(crate) fn require(&self, power: Power) -> Result<(), Denial> {
        match self.rights.has(power) {
            true => Ok(()),
            false => Err(self.deny(&format!("this needs the grant {}", power.grant()))),
        }
    }

    fn require_owner(&self) -> Result<(), Denial> {
        match self.is_owner() {
            true => Ok(()),
            false => Err(self.deny("only root and the user that runs brine-master may do this")),
        }
    }
}
