//! The content of a file of a host. An edit that is made a second time must change nothing.

#![no_main]

use std::borrow::Borrow;
use std::fmt::Debug;

use brine_edits::crontab::{Change, Crontab, Job, Schedule};
use brine_edits::ini::Ini;
use brine_edits::lines::{self, Block, Edit, Line, Missing, Pairs};
use brine_edits::{aliases, apt, authorized_keys, fstab, hosts, known_hosts, repo, rows, sysctl};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    edit_lines(bytes);
    edit_sources(bytes);
    edit_keys(bytes);
    let text = String::from_utf8_lossy(bytes);
    edit_rows(&text);
    edit_hosts(&text);
    edit_mounts(&text);
    edit_sections(&text);
    edit_crontab(&text);
});

/// `edit` gives `None` if it refuses. It may refuse its own result, as that too changes nothing.
#[track_caller]
fn settles<T>(file: &T, edit: impl Fn(&T) -> Option<T::Owned>)
where
    T: ToOwned<Owned: Debug + PartialEq> + ?Sized,
{
    if let Some(once) = edit(file)
        && let Some(twice) = edit(once.borrow())
    {
        assert_eq!(once, twice);
    }
}

fn edit_lines(file: &[u8]) {
    let chunks = ["a".to_owned(), "b\nc".to_owned()];
    let wanted = [("a".into(), "1".into(), String::new())];
    for flag in [false, true] {
        settles(file, |file| Some(lines::append(file, &chunks, flag)));
        settles(file, |file| Some(lines::prepend(file, &chunks, flag)));
        settles(file, |file| lines::comment(file, "a", "#", flag).ok()?);
        let pairs = Pairs {
            wanted: &wanted,
            separator: "=",
            count: flag.then_some(1),
            comment_marks: "#",
            ignores_key_case: flag,
            ignores_value_case: flag,
            adds_at_end: Some(flag),
        };
        settles(file, |file| Some(pairs.apply(file).ok()?.0));
    }
    for missing in [
        Missing::Fail,
        Missing::Append,
        Missing::Prepend,
        Missing::Before("a"),
        Missing::After("a"),
    ] {
        let block = Block {
            start: "#{",
            end: "#}",
            content: "b",
            missing,
        };
        settles(file, |file| block.apply(file).ok());
    }
    for (edit, after, before) in [
        (Edit::Delete, None, None),
        (Edit::Replace, None, None),
        (Edit::InsertAtStart, None, None),
        (Edit::InsertAtEnd, None, None),
        (Edit::Insert, Some("a"), None),
        (Edit::Insert, None, Some("b")),
        (Edit::Ensure, Some("a"), Some("b")),
    ] {
        // The content matches the pattern. Otherwise each `Replace` would rightly take another line.
        let line = Line {
            edit,
            content: "c=1",
            pattern: Some("c="),
            before,
            after,
            indents: true,
        };
        settles(file, |file| line.apply(file).ok());
    }
}

fn edit_sources(file: &[u8]) {
    drop(apt::deb822_entries(file));
    let new = apt::Entry::parse("deb a:b c d").unwrap();
    settles(file, |file| {
        let is_there = apt::entries(file).iter().any(|old| old.is_like(&new));
        Some(if is_there {
            file.to_vec()
        } else {
            apt::append(file, &new)
        })
    });
    settles(file, |file| {
        Some(apt::edit(file, |old| {
            (!old.overlaps(&new)).then(|| old.clone())
        }))
    });
    settles(file, |file| {
        Some(apt::edit(file, |old| {
            let mut new = old.clone();
            new.set_option("arch", "all");
            Some(new.check().map_or_else(|_| old.clone(), |()| new))
        }))
    });
}

fn edit_keys(file: &[u8]) {
    let new = authorized_keys::Key::parse("ssh-rsa AAAA a").unwrap();
    for key in authorized_keys::keys(file).take(2).chain([new]) {
        drop((key.option_list(), authorized_keys::full_type(&key.enc)));
        settles(file, |file| authorized_keys::set(file, &key).ok());
        settles(file, |file| Some(authorized_keys::remove(file, &key.key)));
    }
    let new = known_hosts::Entry {
        hosts: "a".into(),
        enc: "ssh-rsa".into(),
        key: "AAAA".into(),
    };
    for entry in known_hosts::entries(file).take(2).chain([new]) {
        let is_old = |old: &known_hosts::Entry| old.hosts == entry.hosts;
        for new in [&[], std::slice::from_ref(&entry)] {
            settles(file, |file| known_hosts::replace(file, is_old, new).ok());
        }
    }
}

fn edit_rows(file: &str) {
    settles(file, |file| aliases::set(file, "a", "b").ok());
    settles(file, |file| Some(aliases::remove(file, "a")));
    for name in rows::names(file).take(2).chain(["a"]) {
        settles(file, |file| rows::enable(file, &[name]).ok());
        for as_comment in [false, true] {
            settles(file, |file| {
                Some(rows::disable(file, as_comment, |found| found == name))
            });
        }
    }
    for (name, value) in sysctl::parse(file).take(2).chain([("a.b", "1")]) {
        drop(sysctl::path(name).map(|path| sysctl::name(&path)));
        settles(file, |file| sysctl::set(file, name, value).ok());
    }
}

fn edit_hosts(file: &str) {
    for ip in hosts::parse(file).into_keys().take(2).chain(["::1"]) {
        settles(file, |file| hosts::add(file, ip, "a").ok());
        settles(file, |file| hosts::set_comment(file, ip, "b").ok());
        settles(file, |file| hosts::set(file, ip, &["a", "b"], "c").ok());
        settles(file, |file| hosts::set(file, ip, &[], "").ok());
        settles(file, |file| Some(hosts::remove(file, ip, "a")));
    }
}

fn edit_mounts(file: &str) {
    for mut entry in fstab::parse(file).take(2).chain(fstab::parse("/a /b c")) {
        entry.dump ^= 1;
        for fields in [&[][..], &[fstab::Field::Device, fstab::Field::Opts]] {
            settles(file, |file| {
                let edited = fstab::set(file, &entry, fields).ok()?;
                assert!(fields.is_empty() || fstab::has(&edited, &entry, fields));
                Some(edited)
            });
        }
        for device in [None, Some(&*entry.device)] {
            settles(file, |file| Some(fstab::remove(file, &entry.name, device)));
        }
    }
}

fn edit_sections(file: &str) {
    let edits: [fn(&mut Ini) -> Option<()>; 5] = [
        |ini| ini.set(None, "b", "1").ok(),
        |ini| ini.set(Some("a"), "b", "1").ok(),
        |ini| ini.add_section("a").ok().filter(|is_new| *is_new).map(drop),
        |ini| ini.remove(Some("a"), "b").map(drop),
        |ini| ini.remove_section("a").map(drop),
    ];
    for separator in ["=", " "] {
        for edit in edits {
            settles(file, |file| {
                let mut ini = Ini::parse(file, separator);
                edit(&mut ini).map(|()| ini.to_text())
            });
        }
    }
    drop((repo::options(file, "a"), repo::is_empty(file)));
    for value in ["", "1", "1\n2"] {
        settles(file, |file| repo::set(file, "a", "b", value).ok());
    }
    settles(file, |file| Some(repo::remove(file, "a")));
}

fn edit_crontab(file: &str) {
    let job = |identifier: Option<&str>| Job {
        schedule: Schedule::Timed(["random", "1:5", "*", "*", "*"].map(str::to_owned)),
        command: "a".into(),
        identifier: identifier.map(str::to_owned),
        comment: None,
        is_disabled: false,
    };
    let edits: [&dyn Fn(&mut Crontab) -> Option<Change>; 5] = [
        &|tab| tab.set_job(job(None), |span| *span.start()).ok(),
        &|tab| tab.set_job(job(Some("b")), |span| *span.start()).ok(),
        &|tab| Some(tab.remove_job("a", Some("b"), |_| true)),
        &|tab| tab.set_variable("a", "1").ok(),
        &|tab| Some(tab.remove_variable("a")),
    ];
    // Only what is below the marker is edited, and an empty crontab is just the marker.
    for file in [file, &format!("{}{file}", Crontab::default())] {
        // Of several jobs that fit, `set_job` updates one each time.
        let fits = |job: &&Job| job.command == "a" || job.identifier.as_deref() == Some("b");
        let has_twins = Crontab::parse(file).jobs().filter(fits).count() > 1;
        for edit in &edits[if has_twins { 2 } else { 0 }..] {
            settles(file, |file| {
                let mut tab = Crontab::parse(file);
                let change = edit(&mut tab)?;
                (change != Change::None).then(|| tab.to_string())
            });
        }
    }
}
