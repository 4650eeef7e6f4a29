use proptest::prelude::*;

use super::*;
use crate::rows::tests::{seeded, text};

fn with(old: &str, section: &str, key: &str, value: &str) -> Result<String, Unfit> {
    let mut ini = Ini::parse(old, "=");
    ini.set(Some(section), key, value)?;
    Ok(ini.to_text())
}

#[test]
fn repeated_options_and_bare_words_are_kept() {
    let old = "\u{feff}[a] ; note\r\nx=1\r\nx=2\r\nbare\r\n#y=0\r\nz=1\r\n  more";
    let new = old.replace("#y=0", "y=3") + "\r\n";
    assert_eq!(with(old, "a", "y", "3").unwrap(), new);
}

#[test]
fn an_indented_option_after_a_comment_is_an_option() {
    let new = with("[a]\n# note\n   x = 1\n   y = 2\n", "a", "y", "3");
    assert_eq!(new.unwrap(), "[a]\n# note\nx = 1\ny = 3\n");
}

#[test]
fn no_field_can_start_another() {
    assert!(with("", "a", "x", "1\n  2").is_ok());
    for (section, key, value) in [
        ("a", "x", "1\ny=2"),
        ("a", "x", "1\n [b]"),
        ("a", "x=y", "1"),
        ("a", "#x", "1"),
        ("a]\n[b", "x", "1"),
    ] {
        assert!(
            with("", section, key, value).is_err(),
            "{section} {key} {value}"
        );
    }
}

proptest! {
    #![proptest_config(seeded())]
    #[test]
    fn setting_one_option_leaves_the_others(old in text(30), key in text(2), value in text(4)) {
        let Ok(new) = with(&old, "a", &key, &value) else { return Ok(()) };
        let (old, new) = (Ini::parse(&old, "="), Ini::parse(&new, "="));
        for section in old.section_names().chain(["a"]).map(Some).chain([None]) {
            let mut wanted = old.options(section);
            wanted.extend((section == Some("a")).then(|| (key.clone(), value.clone())));
            prop_assert_eq!(new.options(section), wanted);
        }
    }
}
