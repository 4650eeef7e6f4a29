//! What can be granted on the master itself, under the names of Salt's runners and wheels.

/// Each power is named after the first function that needs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Power {
    ListKeys,
    AcceptKeys,
    AdmitBranches,
    RejectKeys,
    DeleteKeys,
    RotateAesKey,
    LookUpJobs,
    ListJobs,
    WatchEvents,
    ListCertificates,
    SignCertificates,
    RevokeCertificates,
    ViewCluster,
    OperateCluster,
    ReadRevisions,
    PublishRevisions,
    ShowPillar,
    ShowDrift,
    ReadMine,
    ControlJobs,
    Orchestrate,
    FireEvents,
    ViewAutomation,
    ViewMinions,
    ViewGrains,
    Enrol,
    ReadAudit,
    ListFiles,
    ViewOptions,
}

#[rustfmt::skip]
pub(crate) const POWERS: [(Power, &[&str]); 29] = [
    (Power::ListKeys, &["key.list", "key.list_all", "key.name_match", "key.finger", "key.print", "key.key_str", "key.log"]),
    (Power::AcceptKeys, &["key.accept", "key.accept_dict"]),
    (Power::AdmitBranches, &["key.admit_branch"]),
    (Power::RejectKeys, &["key.reject", "key.reject_dict"]),
    (Power::DeleteKeys, &["key.delete", "key.delete_dict"]),
    (Power::RotateAesKey, &["key.rotate"]),
    (Power::LookUpJobs, &["jobs.lookup_jid", "jobs.list_job", "jobs.print_job", "jobs.attach", "jobs.exit_success"]),
    (Power::ListJobs, &["jobs.list_jobs", "jobs.active", "jobs.last_run"]),
    (Power::WatchEvents, &["state.event"]),
    (Power::ListCertificates, &["ca.list", "ca.inventory"]),
    (Power::SignCertificates, &["ca.sign", "ca.generate"]),
    (Power::RevokeCertificates, &["ca.revoke", "ca.clean"]),
    (Power::ViewCluster, &["cluster.status", "cluster.tree"]),
    (Power::OperateCluster, &["cluster.operate"]),
    (Power::ReadRevisions, &["fileserver.revisions", "fileserver.diff"]),
    (Power::ListFiles, &["fileserver.envs", "fileserver.file_list", "fileserver.dir_list"]),
    (Power::PublishRevisions, &["fileserver.update", "fileserver.rollback", "fileserver.drop_inherited"]),
    (Power::ShowPillar, &["pillar.show_pillar"]),
    (Power::ShowDrift, &["state.drift"]),
    (Power::ReadMine, &["mine.get"]),
    (Power::Enrol, &["key.new_token", "key.list_tokens", "key.revoke_token", "key.gen_accept", "key.add"]),
    (Power::ReadAudit, &["audit.search", "audit.export", "audit.verify"]),
    (Power::ControlJobs, &["jobs.cancel", "jobs.pause", "jobs.resume"]),
    (Power::Orchestrate, &["state.orchestrate", "state.orch"]),
    (Power::FireEvents, &["event.send"]),
    (Power::ViewAutomation, &["reactor.list", "reactor.test", "schedule.list"]),
    (Power::ViewMinions, &["manage.alived", "manage.present", "manage.not_alived", "manage.not_present", "manage.last_seen", "minions.connected"]),
    (Power::ViewOptions, &["config.values"]),
    (Power::ViewGrains, &["cache.grains"]),
];

/// The runners that are jobs, each with the function that it runs on any minion.
pub(crate) const PROBES: [(&str, &str); 4] = [
    ("manage.up", "test.ping"),
    ("manage.down", "test.ping"),
    ("manage.status", "test.ping"),
    ("manage.versions", "test.version"),
];

impl Power {
    /// The power that a runner needs. `None` for one that is a job, or is unknown.
    pub fn of_runner(function: &str) -> Option<Self> {
        POWERS
            .iter()
            .find(|(_, names)| names.contains(&function))
            .map(|(power, _)| *power)
    }

    /// Each with the first function that needs it.
    pub fn all() -> impl Iterator<Item = (Self, &'static str)> {
        POWERS.iter().map(|(power, names)| (*power, names[0]))
    }

    /// The grant that gives this power, as it is written in a config.
    pub fn grant(self) -> String {
        let names = POWERS.iter().filter(|(power, _)| *power == self);
        names
            .filter_map(|(_, names)| names[0].split_once('.'))
            .map(|(module, function)| format!("'@{module}': [{function}]"))
            .collect()
    }

    /// Whether only a grant that spells out one of its functions gives it. `'@jobs'` and `'@runner'`
    /// changed nothing in release 0.1.0, and an upgrade must not widen them to that.
    pub(crate) fn must_be_named(self) -> bool {
        matches!(self, Self::ControlJobs | Self::Orchestrate | Self::Enrol)
    }

    /// The power to change keys or certificates includes the power to list them, since a command
    /// chooses what to change from a listing.
    pub(crate) fn implies(self) -> Option<Self> {
        match self {
            Self::AcceptKeys | Self::RejectKeys | Self::DeleteKeys => Some(Self::ListKeys),
            Self::SignCertificates | Self::RevokeCertificates => Some(Self::ListCertificates),
            Self::PublishRevisions => Some(Self::ReadRevisions),
            Self::OperateCluster => Some(Self::ViewCluster),
            Self::ControlJobs => Some(Self::LookUpJobs),
            _ => None,
        }
    }
}

/// What a grant of `@scope` calls `function`, if it holds it.
pub(crate) fn name_within<'a>(scope: &str, function: &'a str) -> Option<&'a str> {
    let (module, short) = function.split_once('.')?;
    match (scope, module) {
        ("wheel" | "wheels", "key" | "config" | "minions")
        | ("runner" | "runners", "jobs" | "manage" | "state") => Some(function),
        // Salt's clients ask for these with no more than `'@runner'`.
        ("runner" | "runners", _)
            if ["cache.grains", "fileserver.envs", "fileserver.file_list"].contains(&function) =>
        {
            Some(function)
        }
        _ => (scope == module).then_some(short),
    }
}
