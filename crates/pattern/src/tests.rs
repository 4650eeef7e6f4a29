use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

fn sub(pattern: &str, template: &str, bytes: &[u8]) -> Result<Vec<u8>, Error> {
    let regexp = Regexp::new(pattern, Flags::default())?;
    regexp.replace(bytes, &regexp.replacement(template)?, 0)
}

fn assert_all(cases: &[[&str; 4]]) {
    for [pattern, template, text, expected] in cases {
        let result = sub(pattern, template, text.as_bytes()).unwrap();
        assert_eq!(str::from_utf8(&result).unwrap(), *expected, "{pattern}");
    }
}

/// Each result is that of `re.sub` in Python 3.11.
#[rustfmt::skip]
const AS_IN_PYTHON: &[[&str; 4]] = &[
    [r"\<b\>", "-", "b <b>", "b -"],
    [r"/ {|\${A}|x{}|y{1, 2}", "-", "/ { ${A} x{} y{1, 2} y", "- - - - y"],
    ["a{,2}b|c{2}|d{2,}?", "-", "aaab ccc ddd", "a- -c -d"],
    ["[][]|[a&&b]|[c~~]", "-", "[a&]~", "-----"],
    [r"[^]a-]|[\b\1]", "_", "]a-b\x08\x01", "]a-___"],
    ["a$", "-", "a\na\n", "a\n-\n"],
    ["(?m)a$", "-", "a\na\r\n", "-\na\r\n"],
    [r"a\Z", "-", "a\n", "a\n"],
    [r"(?<=a)b(?!c)", "-", "ab abc b", "a- abc b"],
    [r"(?P<q>.)(x)\1\2(?P=q)0", r"\g<q>\g<2>0", "axaxa0", "ax0"],
    [r"(<)?a(?(1)>|!)", "-", "<a> a! a>", "- - a>"],
    [r"a*+a|(?>b|bc)d", "-", "aa bcd bd", "aa bcd -"],
    ["(?x) a \\  b [ #] # comment (\n c(?#note)", "-", "a b#c", "-"],
    ["(?i:a)b(?s:.)", "-", "Ab\nAB\n", "-AB\n"],
    [r"\101\0\x41\u00e9\v\-\é", "-", "A\0Aé\x0b-é", "-"],
    [r"\w+", "-", "René", "-"],
    [r"(?a)\w+\b", "-", "René", "-é"],
    ["(?i)[äö]", "-", "Äöx", "--x"],
    ["x*", "-", "abxd", "-a-b--d-"],
    ["|a", "-", "aé", "---é-"],
    ["(?m)^", "#", "a\nb", "#a\n#b"],
    ["(a)|b", r"[\1\g<0>]", "ab", "[aa][b]"],
    ["a", r"$1${x}\\1\n\t\101\0\.", "a", "$1${x}\\1\n\tA\0\\."],
];

#[test]
fn patterns_mean_what_they_mean_in_python() {
    assert_all(AS_IN_PYTHON);
}

#[test]
fn what_only_0_1_0_took_is_still_taken() {
    assert_all(&[
        [r"\p{Lu}\pL[[:digit:]\P{L}]\x{e9}\z", "-", "Ab1é", "-"],
        ["a(?i)(?<n>b)", r"\g<n>", "aB AB", "B AB"],
        ["(?mR)a$", "-", "a\r\n", "-\r\n"],
        ["a", r"C:\Users\", "a", r"C:\Users\"],
    ]);
}

#[test]
fn a_byte_that_is_not_utf8_is_one_character() {
    let text = b"\xef\xbb\xbfRen\xe9 \xc3\xa9 \xe2\x82\xac\n";
    let cases: [(&str, &[u8]); 6] = [
        ("R.*", b"\xef\xbb\xbf-\n"),
        ("n. . .", b"\xef\xbb\xbfRe-\n"),
        (r"^\xef\xbb\xbf", b"-Ren\xe9 \xc3\xa9 \xe2\x82\xac\n"),
        (r"\xe9", b"\xef\xbb\xbfRen- - \xe2\x82\xac\n"),
        (r"[\xe0-\xf0]", b"\xef\xbb\xbfRen- - \xe2\x82\xac\n"),
        (r"[\x80-\xff]", b"-Ren- - -\n"),
    ];
    for (pattern, expected) in cases {
        assert_eq!(sub(pattern, "-", text).unwrap(), expected, "{pattern}");
    }
}

#[test]
fn a_mistake_is_named() {
    for (pattern, template, cause) in [
        ("(a", "", "a ) is missing"),
        ("a)", "", "a ) closes no group"),
        ("[a", "", "a ] is missing"),
        ("[z-a]", "", "the range z-a runs backwards"),
        (r"\K", "", r"bad escape \K"),
        (r"\x4", "", r"bad escape \x"),
        ("a\\", "", "it ends with a backslash"),
        (r"(a)\g<1>", "", r"bad escape \g"),
        ("(?P<a>)(?P<a>)", "", "two groups are named a"),
        (r"(a)\2", "", "no group 2"),
        ("(a)", r"\10", "no group 10"),
        ("(a)", r"\g<b>", "no group b"),
    ] {
        let error = sub(pattern, template, b"").unwrap_err().to_string();
        assert!(error.ends_with(cause), "{pattern}: {error}");
    }
}

#[test]
fn count_and_flags_apply() {
    let flags = Flags::parse("i").unwrap() | Flags::parse("24").unwrap();
    let regexp = Regexp::new("^a.", flags).unwrap();
    let replaced = regexp.replace(b"A\na\na\n", &Replacement::literal(r"\1"), 2);
    assert_eq!(replaced.unwrap(), b"\\1\\1a\n");
    assert!(regexp.is_found(b"b\nab").unwrap() && !regexp.matches_start(b"b\nab").unwrap());
    assert_eq!(Flags::parse("128"), None);
}

#[test]
fn replacing_each_match_with_itself_changes_no_byte() {
    let pieces = [
        "a", ".", "é", r"\xe9", r"\w", "[^a]", "(", "(?=", "(?<!a)", ")", "|", "*", "+?", "{", "$",
        "^", r"\b", r"\1",
    ];
    let bytes: [&[u8]; 7] = [
        b"a",
        b"\n",
        b"\xe9",
        b"\xc3",
        b"\xa9",
        b"{",
        "\u{10ffe9}".as_bytes(),
    ];
    let mut valid = 0;
    for seed in 0..500 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let pattern: String = (0..rng.random_range(1..6))
            .map(|_| *pieces.choose(rng).unwrap())
            .collect();
        let text: Vec<_> = (0..12)
            .flat_map(|_| bytes.choose(rng).unwrap().to_vec())
            .collect();
        if let Ok(result) = sub(&pattern, r"\g<0>", &text) {
            assert_eq!(result, text, "seed {seed}: {pattern}");
            valid += 1;
        }
    }
    assert!(valid > 100, "only {valid} patterns were valid");
}
