//! Lists all that is below a folder.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use brine_os::files::About;

use crate::Error;

/// The most files and folders in one listing, and how deeply they may nest.
pub const MAX_ENTRIES: usize = 1_000_000;
const MAX_DEPTH: usize = 100;

/// A file or a folder.
pub struct Found {
    pub path: PathBuf,
    /// Of what it leads to, if it is a link.
    pub metadata: Metadata,
    pub link: Option<PathBuf>,
}

/// By the path from the folder.
pub type Listing = BTreeMap<String, Found>;

/// Adds what `listing` lacks. It follows links, except to a folder that it is already in.
///
/// `admits` gets each path from the folder, and the real path behind all links.
pub fn add(
    folder: &Path,
    admits: &dyn Fn(&str, &Path) -> bool,
    listing: &mut Listing,
) -> Result<(), Error> {
    let real = folder.canonicalize().about("list", folder)?;
    let open = Vec::new();
    Walk {
        admits,
        listing,
        open,
    }
    .enter(folder, real, "")
}

struct Walk<'a> {
    admits: &'a dyn Fn(&str, &Path) -> bool,
    listing: &'a mut Listing,
    /// The real paths of the folders that it is in.
    open: Vec<PathBuf>,
}

impl Walk<'_> {
    fn enter(&mut self, folder: &Path, real_folder: PathBuf, prefix: &str) -> Result<(), Error> {
        if self.open.contains(&real_folder) {
            return Ok(());
        }
        self.open.push(real_folder.clone());
        for child in fs::read_dir(folder).about("list", folder)? {
            if self.open.len() > MAX_DEPTH || self.listing.len() >= MAX_ENTRIES {
                return Err(Error::Refused(format!(
                    "a tree has at most {MAX_ENTRIES} files, {MAX_DEPTH} folders deep; see {}",
                    folder.display()
                )));
            }
            let child = child.about("list", folder)?;
            let (path, base) = (child.path(), child.file_name());
            let name = format!("{prefix}{}", base.to_string_lossy());
            let own = child.metadata().about("inspect", &path)?;
            let (metadata, real, link) = if own.is_symlink() {
                // A link that leads nowhere is left out.
                let (Ok(metadata), Ok(real)) = (path.metadata(), path.canonicalize()) else {
                    continue;
                };
                (
                    metadata,
                    real,
                    Some(path.read_link().about("follow", &path)?),
                )
            } else {
                (own, real_folder.join(&base), None)
            };
            let is_plain = metadata.is_dir() || metadata.is_file();
            if !is_plain || name == ".git" || !(self.admits)(&name, &real) {
                continue;
            }
            if metadata.is_dir() {
                self.enter(&path, real, &format!("{name}/"))?;
            }
            self.listing.entry(name).or_insert(Found {
                path,
                metadata,
                link,
            });
        }
        self.open.pop();
        Ok(())
    }
}
