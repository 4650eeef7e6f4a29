//! Reads and edits the small text files that configure a host.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use brine_os::files::About;
use nix::unistd::Uid;
use parking_lot::Mutex;

use crate::reply::Answer;
use crate::staged;

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// Held from reading a file to replacing it, so that parallel states lose none of their edits.
static EDITING: Mutex<()> = Mutex::new(());

/// A file that is missing is empty.
pub(crate) fn read(path: &Path) -> Answer<String> {
    check_links(path)?;
    match staged::resolve(path).and_then(fs::read_to_string) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        text => Ok(text.about("read", path)?),
    }
}

/// Returns whether `change` changes the file's text. Unless `is_test`, the file is then replaced.
pub(crate) fn edit(
    path: &Path,
    is_test: bool,
    change: impl FnOnce(&str) -> Answer<String>,
) -> Answer<bool> {
    let _editing = EDITING.lock();
    let old = read(path)?;
    let new = change(&old)?;
    if new != old && !is_test {
        staged::replace(path, new.as_bytes(), None)?;
    }
    Ok(new != old)
}

/// Refuses a path that leads through another user's link to something that is not that user's.
pub(crate) fn check_links(path: &Path) -> Answer<()> {
    let mut existing = path.ancestors().filter_map(|part| part.metadata().ok());
    let owner = existing.next().map(|found| found.uid());
    let trusted = [Some(0), Some(Uid::effective().as_raw()), owner];
    let (mut unchecked, mut count) = (vec![path.to_owned()], 0);
    while let Some(next) = unchecked.pop() {
        // A last slash would make the kernel follow the link that is to be looked at.
        for link in next.components().as_path().ancestors() {
            let Ok(target) = link.read_link() else {
                continue;
            };
            count += 1;
            let maker = link.symlink_metadata().about("read", link)?.uid();
            if count > MAX_LINKS || !trusted.contains(&Some(maker)) {
                let (path, link) = (path.display(), link.display());
                return Err(format!("{path} leads through {link}, a link that loops or that another user made; name its target instead").into());
            }
            unchecked.push(staged::folder_of(link).join(target));
        }
    }
    Ok(())
}

/// Whether systemd runs this host.
pub(crate) fn has_systemd() -> bool {
    Path::new("/run/systemd/system").is_dir()
}
