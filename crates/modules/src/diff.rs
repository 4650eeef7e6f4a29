//! Shows how a file changes.

use std::time::Duration;

use similar::TextDiff;

use crate::text;

/// After this time, the diff stops searching for the shortest form and gives a longer one.
const DIFF_TIME: Duration = Duration::from_secs(5);

/// A unified diff of at most `room` bytes. It is empty if nothing differs.
pub(crate) fn unified(old: &[u8], new: &[u8], room: usize) -> String {
    let (old, new) = (String::from_utf8_lossy(old), String::from_utf8_lossy(new));
    let lines = TextDiff::configure()
        .timeout(DIFF_TIME)
        .diff_lines(&old, &new);
    let diff = lines.unified_diff().header("", "").to_string();
    match text::decode(diff.into_bytes(), room) {
        (whole, true) => whole,
        (start, false) => start + "\n[output cut: the diff is longer]",
    }
}
