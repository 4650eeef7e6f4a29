use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use brine_protocol::Secret;
use brine_protocol::files::Wanted;
use brine_protocol::revision::{Digest, Environment, PillarPart, PillarTree};
use tempfile::TempDir;

use super::*;

struct Master {
    folder: TempDir,
    sources: Sources,
    store: Store,
}

fn key() -> Secret {
    [7; 32].into()
}

impl Master {
    fn new(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let base = |names: &[&str]| {
            let root = |name| Root {
                folder: folder.path().join(name),
                mountpoint: String::new(),
                is_from_git: false,
            };
            vec![Environment {
                name: "base".into(),
                is_listed: true,
                content: names.iter().map(root).collect(),
            }]
        };
        let sources = Sources {
            files: base(&["salt", "formula"]),
            pillar: vec![PillarPart::Files(base(&["pillar", "salt/inner"]))],
            private: vec![folder.path().join("pki")],
            ..Sources::default()
        };
        let store = Store::open(folder.path().join("store")).unwrap();
        let master = Self {
            folder,
            sources,
            store,
        };
        files
            .iter()
            .for_each(|(path, text)| master.write(path, text));
        master
    }

    fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    fn snapshot(&self, index: &Index) -> Snapshot {
        let survey = Survey::take(&self.sources).unwrap();
        let terms = Terms {
            cluster: "00".repeat(32).parse().unwrap(),
            tree: &Default::default(),
            pillar: &Default::default(),
            pillar_keys: &[key()],
            known: &[],
        };
        Snapshot::take(&survey, index, &terms).unwrap()
    }

    fn publish(&self) -> Tree {
        let snapshot = self.snapshot(&Index::default());
        snapshot.store(&self.store).unwrap();
        Tree::load(&self.store, snapshot.revision).unwrap().unwrap()
    }

    fn served(&self) -> Vec<String> {
        let tree = self.publish();
        let files = tree
            .below("base", "")
            .filter(|(_, entry)| entry.file.is_some());
        files.map(|(path, _)| path.to_owned()).collect()
    }
}

#[test]
fn equal_folders_are_one_revision_and_any_edit_is_another() {
    let files = [("salt/a/b.sls", "1"), ("pillar/top.sls", "2")];
    let (first, second) = (Master::new(&files), Master::new(&files));
    let mut seen = HashSet::from([first.publish().revision]);
    assert!(seen.contains(&second.publish().revision));
    // Each edit keeps the size, and follows the last within one tick of the clock.
    let mut index = Index::default();
    for round in 100..150 {
        second.write(files[round % 2].0, &round.to_string());
        let snapshot = second.snapshot(&index);
        assert!(seen.insert(snapshot.revision), "{round}");
        index = snapshot.index;
    }
}

#[test]
fn the_first_root_wins_and_no_path_leaves_the_tree() {
    let master = Master::new(&[
        ("salt/a/x", "own"),
        ("formula/a/x", "other"),
        ("formula/a/y", ""),
        ("formula/a.b", ""),
    ]);
    let tree = master.publish();
    let digest = |path| Some(tree.get("base", path)?.file?.digest);
    assert_eq!(digest("/a/./y/../x"), Some(Digest::of(b"own")));
    assert_eq!(digest("../salt/a/x"), None);
    let below = |folder| Vec::from_iter(tree.below("base", folder).map(|(path, _)| path));
    assert_eq!(below("a/"), ["x", "y"]);
    assert!(below("..").is_empty() && tree.entries("dev").is_empty());
}

#[test]
fn pillar_and_the_masters_own_files_are_not_served_even_through_a_link() {
    let mut master = Master::new(&[
        ("salt/open", ""),
        ("salt/inner/db.sls", "password: hunter2"),
        ("pillar/top.sls", "hunter3"),
        ("pki/root.key", ""),
        ("elsewhere", ""),
    ]);
    for target in [
        "pki",
        "pki/root.key",
        "pillar/top.sls",
        "elsewhere",
        "nowhere",
    ] {
        let link = format!("salt/to-{}", target.replace('/', "-"));
        symlink(master.path(target), master.path(&link)).unwrap();
    }
    assert_eq!(master.served(), ["open", "to-elsewhere"]);
    for blob in fs::read_dir(master.store.folder()).unwrap() {
        let bytes = fs::read(blob.unwrap().path()).unwrap();
        assert!(
            !bytes
                .windows(6)
                .any(|part| part == b"hunter" || part == b"db.sls")
        );
    }
    let sealed = master
        .store
        .read(master.publish().manifest.pillar)
        .unwrap()
        .unwrap();
    let pillar = PillarTree::open(&key(), &sealed).unwrap();
    assert_eq!(
        pillar.parts[0].environments()[0].content["db.sls"],
        b"password: hunter2"
    );

    master.sources.files[0].content[0].is_from_git = true;
    master.sources.files[0].content[0].mountpoint = "a/b".into();
    assert_eq!(master.served(), ["a/b/open"]);
    master.sources.files = master.sources.pillar[0].environments().to_vec();
    let refusal = Survey::take(&master.sources).err().unwrap();
    assert!(refusal.to_string().contains("both files and pillar"));
}

#[test]
fn ignored_files_are_left_out() {
    let mut master = Master::new(&[
        ("salt/a.sls", ""),
        ("salt/a.sls.swp", ""),
        ("salt/d/.svn/x", ""),
        ("salt/.git/x", ""),
    ]);
    master.sources.ignored = Ignored {
        regexes: vec![r"/\.svn($|/)".into()],
        globs: vec!["*.swp".into()],
    };
    assert_eq!(master.served(), ["a.sls"]);
}

#[test]
fn a_new_file_among_thousands_changes_one_page() {
    let master = Master::new(&[]);
    (0..2000).for_each(|number| master.write(&format!("salt/{number}"), ""));
    let before = HashSet::<_>::from_iter(master.publish().blobs());
    master.write("salt/1000b", "new");
    let after = master.publish();
    assert!(after.manifest.environments[0].content.len() > 5);
    // The manifest, the page and the file.
    assert_eq!(
        after.blobs().filter(|blob| !before.contains(blob)).count(),
        3
    );
}

#[test]
fn a_file_that_changes_before_it_is_stored_fails_the_whole() {
    let master = Master::new(&[("salt/a", "1"), ("salt/b", "2")]);
    let (before, snapshot) = (
        Survey::take(&master.sources).unwrap(),
        master.snapshot(&Index::default()),
    );
    master.write("salt/b", "33");
    assert!(matches!(
        snapshot.store(&master.store),
        Err(Error::Changed(_))
    ));
    assert_eq!(fs::read_dir(master.store.folder()).unwrap().count(), 0);
    let after = Survey::take(&master.sources).unwrap();
    assert_eq!(
        before.first_difference(&after),
        Some(&*master.path("salt/b"))
    );
    assert_eq!(after.first_difference(&after), None);
}

#[test]
fn a_revision_is_copied_in_pieces_of_any_size_and_damage_is_noticed() {
    let master = Master::new(&[("salt/empty", ""), ("salt/large", &"x".repeat(5000))]);
    let tree = master.publish();
    for budget in [1, 100, 5000, 1 << 20] {
        let copy = Master::new(&[]);
        let (mut wanted, mut intake) = (Wanted::all(tree.blobs()), copy.store.intake());
        while !wanted.blobs.is_empty() {
            let pieces = master.store.pieces(&mut wanted, budget).unwrap();
            pieces.iter().for_each(|piece| intake.take(piece).unwrap());
        }
        assert!(!copy.store.has(tree.revision));
        intake.commit().unwrap();
        assert!(tree.blobs().all(|blob| copy.store.check(blob).unwrap()));
    }

    fs::write(master.store.path(tree.revision), "rot").unwrap();
    let pieces = master
        .store
        .pieces(&mut Wanted::all([tree.revision]), 100)
        .unwrap();
    assert!(matches!(
        master.store.intake().take(&pieces[0]),
        Err(Error::Damaged(_))
    ));
    assert_eq!(
        Tree::load(&master.store, tree.revision).unwrap().err(),
        Some(vec![tree.revision])
    );
}

#[test]
fn collecting_takes_a_blob_with_its_names_and_leaves_the_rest() {
    let master = Master::new(&[("salt/a.deb", "old")]);
    let old = master.publish();
    let named = master.store.named(Digest::of(b"old"), "a.deb").unwrap();
    master.write("salt/a.deb", "new");
    let new = master.publish();
    master
        .store
        .retain(&master.store.reachable([new.revision].into()).unwrap())
        .unwrap();
    assert!(new.blobs().all(|blob| master.store.has(blob)));
    assert!(!named.exists() && !master.store.has(old.revision));
}
