//! The files that minions send with `cp.push`.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use brine_config::MasterConfig;
use brine_content::{normalize, walk};
use brine_os::files::{self, About};
use brine_protocol::FleetPath;
use brine_protocol::files::{PUSH_BYTES, Push};
use brine_protocol::membership::Member;
use brine_protocol::revision::Digest;
use futures_util::future::join_all;
use tokio::task::block_in_place;

use crate::cluster::peers::{Request, Response};
use crate::cluster::{Cluster, ClusterView};

/// One minion's files take at most this many times `file_recv_max_size`.
const FILES_PER_MINION: u64 = 10;

/// What a file or a folder takes besides its content.
const ENTRY_BYTES: u64 = 4096;
const MAX_PATH_PARTS: usize = 32;

const SILENCE_LIMIT: Duration = Duration::from_secs(4);

/// Takes a part of a file. The last is passed on to the other masters, with all before it.
pub(super) async fn take(cluster: &Cluster, minion: &FleetPath, push: Push) -> anyhow::Result<()> {
    if let Some(whole) = block_in_place(|| write(&cluster.config, minion, &push))? {
        let others = cluster.others();
        join_all(
            others
                .iter()
                .map(|member| pass_on(cluster, member, minion, &push.path, &whole)),
        )
        .await;
    }
    Ok(())
}

async fn pass_on(
    cluster: &Cluster,
    to: &Member,
    minion: &FleetPath,
    path: &str,
    whole: &Path,
) -> Option<()> {
    let (file, mut offset) = (File::open(whole).ok()?, 0);
    loop {
        let mut bytes = Vec::new();
        let length =
            block_in_place(|| (&file).take(PUSH_BYTES).read_to_end(&mut bytes)).ok()? as u64;
        let push = Push {
            path: path.to_owned(),
            offset,
            bytes: bytes.into(),
            is_last: length < PUSH_BYTES,
        };
        match cluster
            .ask(to, Request::Push(minion.clone(), push), SILENCE_LIMIT)
            .await?
        {
            Response::Done if length == PUSH_BYTES => offset += length,
            _ => return None,
        }
    }
}

/// Gives the file once it is whole.
pub(super) fn write(
    config: &MasterConfig,
    minion: &FleetPath,
    push: &Push,
) -> anyhow::Result<Option<PathBuf>> {
    let limit = config
        .fileserver
        .max_pushed_bytes
        .context("this master takes no files; `file_recv: True` lets it")?;
    let is_plain = |path: &String| !path.is_empty() && path.split('/').count() <= MAX_PATH_PARTS;
    let path = normalize(&push.path)
        .filter(is_plain)
        .context("that is no path of a file")?;
    let id = normalize(minion.as_str())
        .filter(|id| id == minion.as_str())
        .context("this minion's id cannot name a folder")?;
    let home = config.daemon.cachedir.join("minions").join(id);
    let (partial, whole) = (
        home.join(Digest::of(path.as_bytes()).short()),
        home.join("files").join(&path),
    );
    let end = push.offset.saturating_add(push.bytes.len() as u64);
    if end > limit {
        drop(fs::remove_file(&partial));
    }
    ensure!(
        end <= limit,
        "the file is over file_recv_max_size, which is {limit} bytes"
    );
    files::private_folder(&home)?;
    let mut held = walk::Listing::new();
    walk::add(&home, &|_, _| true, &mut held)?;
    let others = held
        .values()
        .filter(|found| found.path != partial && found.path != whole);
    let taken: u64 = others.map(|found| ENTRY_BYTES + found.metadata.len()).sum();
    ensure!(
        taken + end <= FILES_PER_MINION * limit,
        "this minion's files in {} take ten times file_recv_max_size; remove some",
        home.display()
    );

    let is_first = push.offset == 0;
    let file = File::options()
        .write(true)
        .create(is_first)
        .truncate(is_first)
        .open(&partial);
    let file = file.ok().filter(|file| {
        file.metadata()
            .is_ok_and(|found| found.len() == push.offset)
    });
    let file =
        file.context("a part of the file went to another master, or is lost; push it again")?;
    file.write_all_at(&push.bytes, push.offset)
        .about("write", &partial)?;
    if !push.is_last {
        return Ok(None);
    }
    let moved = fs::create_dir_all(whole.with_file_name(""))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&partial, &whole));
    let moved = moved.inspect_err(|_| drop(fs::remove_file(&partial)));
    moved.about("write", &whole)?;
    Ok(Some(whole))
}
