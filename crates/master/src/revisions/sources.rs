//! Turns a master's options into the folders that a revision is made of.

use std::path::Path;

use brine_config::{Backend, FileserverConfig, GitRemote, MasterConfig, PillarSource};
use brine_content::roots::{self, Environments};
use brine_content::{Ignored, Root, Sources};
use brine_protocol::revision::{ANY_ENVIRONMENT, PillarPart};

use super::git::{Checkout, Checkouts};

/// Every repository that the options name.
pub(super) fn remotes(config: &FileserverConfig) -> Vec<&GitRemote> {
    let of_pillar = config
        .states
        .pillar_sources
        .iter()
        .flat_map(|source| match source {
            PillarSource::Git(remotes) => &remotes[..],
            PillarSource::Roots | PillarSource::Command(_) => &[],
        });
    config.git_remotes.iter().chain(of_pillar).collect()
}

/// With no `checkouts`, it gives the master's own folders alone. It lists folders, and so may block.
pub(super) fn sources(
    master: &MasterConfig,
    config_dir: &Path,
    config: &FileserverConfig,
    checkouts: &Checkouts,
) -> Sources {
    let mut files = Environments::new();
    for backend in &config.backends {
        match backend {
            Backend::Roots => roots::add(&mut files, &config.states.file_roots),
            Backend::Git => {
                let all = config
                    .git_remotes
                    .iter()
                    .flat_map(|remote| checkouts.of(remote));
                all.for_each(|checkout| add_checkout(&mut files, checkout));
            }
        }
    }
    let mut pillar = Vec::new();
    for source in &config.states.pillar_sources {
        match source {
            PillarSource::Roots => {
                let mut environments = Environments::new();
                roots::add(&mut environments, &config.states.pillar_roots);
                pillar.push(PillarPart::Files(environments));
            }
            PillarSource::Command(command) => pillar.push(PillarPart::Command(command.clone())),
            PillarSource::Git(remotes) => pillar.extend(git_pillar(remotes, checkouts)),
        }
    }
    Sources {
        files,
        pillar,
        ignored: Ignored {
            regexes: config.ignored_regexes.clone(),
            globs: config.ignored_globs.clone(),
        },
        private: master.private_folders(config_dir),
    }
}

/// As in Salt, each repository has its own top file, and sees the files of the others behind its own.
fn git_pillar<'a>(
    remotes: &'a [GitRemote],
    checkouts: &'a Checkouts,
) -> impl Iterator<Item = PillarPart<Vec<Root>>> {
    let has_top = |checkout: &&Checkout| {
        checkout.mountpoint.is_empty() && checkout.folder.join("top.sls").exists()
    };
    remotes.iter().filter_map(move |remote| {
        let mut environments = Environments::new();
        for own in checkouts.of(remote).iter().filter(has_top) {
            let others = remotes
                .iter()
                .filter(|other| *other != remote)
                .flat_map(|other| checkouts.of(other));
            let alike = others.filter(|other| other.environment == own.environment);
            [own]
                .into_iter()
                .chain(alike)
                .for_each(|one| add_checkout(&mut environments, one));
        }
        (!environments.is_empty()).then_some(PillarPart::Files(environments))
    })
}

fn add_checkout(all: &mut Environments, checkout: &Checkout) {
    let root = Root {
        folder: checkout.folder.clone(),
        mountpoint: checkout.mountpoint.clone(),
        is_from_git: true,
    };
    match &checkout.environment {
        Some(name) => roots::of(all, name, true).push(root),
        None => {
            roots::of(all, "base", true);
            roots::of(all, ANY_ENVIRONMENT, false);
            all.iter_mut()
                .for_each(|one| one.content.push(root.clone()));
        }
    }
}
