use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn line(edit: Edit, after: Option<&'static str>, before: Option<&'static str>) -> Line<'static> {
    Line {
        edit,
        content: "new = 1",
        pattern: Some("^ *old"),
        before,
        after,
        indents: true,
    }
}

fn pairs(wanted: &[(String, String, String)]) -> Pairs<'_> {
    Pairs {
        wanted,
        separator: "=",
        count: Some(1),
        comment_marks: "#",
        ignores_key_case: false,
        ignores_value_case: false,
        adds_at_end: Some(true),
    }
}

const BLOCK: Block<'static> = Block {
    start: "# {",
    end: "# }",
    content: "in",
    missing: Missing::Append,
};

#[test]
fn new_lines_end_as_the_files_do_and_other_bytes_stay() {
    let old = b"caf\xe9\r\nlast";
    assert_eq!(
        append(old, &["one\ntwo".into()], true),
        b"caf\xe9\r\nlast\r\none\r\ntwo\r\n"
    );
    assert_eq!(
        BLOCK.apply(old).unwrap(),
        b"caf\xe9\r\nlast\r\n# {\r\nin\r\n# }\r\n"
    );
}

#[test]
fn a_line_is_placed_by_its_neighbours_and_takes_their_margin() {
    let old = b"a\n  old\nb\n";
    let edited = |line: Line<'_>| line.apply(old).map(|new| String::from_utf8(new).unwrap());
    assert_eq!(
        edited(line(Edit::Replace, None, None)).unwrap(),
        "a\n  new = 1\nb\n"
    );
    assert_eq!(edited(line(Edit::Delete, None, None)).unwrap(), "a\nb\n");
    assert_eq!(
        edited(line(Edit::Ensure, Some("^a"), Some("^b"))).unwrap(),
        "a\nnew = 1\nb\n"
    );
    assert_eq!(
        edited(line(Edit::Insert, Some("old"), None)).unwrap(),
        "a\n  old\n  new = 1\nb\n"
    );
    assert!(
        edited(line(Edit::Ensure, Some("."), None))
            .unwrap_err()
            .to_string()
            .contains("matches 3")
    );
}

#[test]
fn content_of_several_lines_is_placed_once() {
    for (edit, after, before) in [
        (Edit::Ensure, Some("^a"), None),
        (Edit::Insert, None, Some("^b")),
        (Edit::InsertAtEnd, None, None),
        (Edit::Replace, None, None),
    ] {
        let line = Line {
            content: "x\nold y",
            ..line(edit, after, before)
        };
        let once = line.apply(b"a\nold\nb\n").unwrap();
        assert!(once.windows(7).any(|some| some == b"x\nold y"));
        assert_eq!(line.apply(&once).unwrap(), once);
    }
}

#[test]
fn every_block_with_the_markers_gets_the_content() {
    let new = BLOCK.apply(b"# {\n1\n# }\nk\n# {\n# }\n").unwrap();
    assert_eq!(new, b"# {\nin\n# }\nk\n# {\nin\n# }\n");
}

#[test]
fn a_setting_that_is_active_is_not_uncommented_again() {
    let old = b"#port 1\nport 2\n";
    assert_eq!(comment(old, "port", "#", false).unwrap().unwrap(), old);
    assert_eq!(
        comment(old, "port", "#", true).unwrap().unwrap(),
        b"#port 1\n#port 2\n"
    );
    assert_eq!(comment(old, "host", "#", true).unwrap(), None);
}

#[test]
fn a_key_keeps_one_line() {
    let wanted = [("a".into(), "9".into(), String::new())];
    assert_eq!(
        pairs(&wanted).apply(b"#a=1\nb=2\na=3\n").unwrap().0,
        b"a=9\nb=2\n"
    );
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_second_edit_changes_nothing(old in "((a|b|  old|#a=1|a=2|# \\{|# \\}|new = 1|)(\n|\r\n)){0,8}(a|)") {
        let wanted = [("a".into(), "9".into(), String::new())];
        let chunks = ["b".to_owned(), "x\ny".to_owned()];
        type Change<'a> = &'a dyn Fn(&[u8]) -> Option<Vec<u8>>;
        let edits: [Change<'_>; 9] = [
            &|text| Some(append(text, &chunks, true)),
            &|text| Some(prepend(text, &chunks, true)),
            &|text| Some(prepend(text, &chunks, false)),
            &|text| comment(text, "a", "#", true).unwrap(),
            &|text| BLOCK.apply(text).ok(),
            &|text| Some(pairs(&wanted).apply(text).unwrap().0),
            &|text| line(Edit::Delete, None, None).apply(text).ok(),
            &|text| line(Edit::InsertAtEnd, None, None).apply(text).ok(),
            &|text| line(Edit::Ensure, Some("^a$"), Some("^b")).apply(text).ok(),
        ];
        for (number, edit) in edits.iter().enumerate() {
            if let Some(once) = edit(old.as_bytes()) {
                prop_assert_eq!(edit(&once), Some(once), "edit {}", number);
            }
        }
    }
}
