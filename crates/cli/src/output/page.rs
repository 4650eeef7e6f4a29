//! Where a document is written: in memory, or in pieces to a reader.

use std::fmt;

/// How much is held before it is passed on.
const PIECE_BYTES: usize = 64 << 10;

/// Layout can multiply the size of a result, so a page with a reader never holds all of it.
#[derive(Default)]
pub(super) struct Page<'a> {
    held: String,
    reader: Option<&'a mut dyn FnMut(&str)>,
    has_passed_on: bool,
}

impl<'a> Page<'a> {
    pub(super) fn read_by(reader: &'a mut dyn FnMut(&str)) -> Self {
        Self {
            reader: Some(reader),
            ..Self::default()
        }
    }

    /// Exactly what `write` writes.
    pub(super) fn collect(write: impl FnOnce(&mut Page)) -> String {
        let mut page = Page::default();
        write(&mut page);
        page.held
    }

    pub(super) fn push(&mut self, mut text: &str) {
        while let Some(reader) = &mut self.reader
            && self.held.len() + text.len() > 2 * PIECE_BYTES
        {
            let (piece, rest) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
            self.held += piece;
            text = rest;
            // The end of a document is trimmed, so keep trailing white space here, at most one piece.
            let earliest = self.held.len().saturating_sub(PIECE_BYTES);
            let ready = self.held.trim_end().len();
            let ready = ready.max(self.held.floor_char_boundary(earliest));
            reader(&self.held[..ready]);
            self.held.drain(..ready);
            self.has_passed_on = true;
        }
        self.held += text;
    }

    pub(super) fn spaces(&mut self, count: usize) {
        const SPACES: &str = "                                ";
        (0..count / SPACES.len()).for_each(|_| self.push(SPACES));
        self.push(&SPACES[..count % SPACES.len()]);
    }

    /// Starts a line, and moves to `column`.
    pub(super) fn break_line(&mut self, column: usize) {
        self.push("\n");
        self.spaces(column);
    }

    /// Makes `write!` work, with no result to look at.
    pub(super) fn write_fmt(&mut self, text: fmt::Arguments) {
        let _ = fmt::write(self, text);
    }

    /// What is still held of a document that ends in one line feed, or is empty.
    pub(super) fn finish(mut self) -> String {
        self.held.truncate(self.held.trim_end().len());
        if self.has_passed_on || !self.held.is_empty() {
            self.held.push('\n');
        }
        self.held
    }
}

impl fmt::Write for Page<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_gets_the_same_document_in_small_pieces() {
        let write = |page: &mut Page| {
            page.push(&"é日".repeat(PIECE_BYTES));
            page.spaces(5 * PIECE_BYTES + 1);
            (0..PIECE_BYTES).for_each(|n| writeln!(page, "{n} "));
        };
        let mut pieces = Vec::new();
        let mut reader = |piece: &str| pieces.push(piece.to_owned());
        let mut page = Page::read_by(&mut reader);
        write(&mut page);
        let last = page.finish();
        pieces.push(last);
        assert!(pieces.iter().all(|piece| piece.len() <= 3 * PIECE_BYTES));
        assert!(pieces.concat() == Page::collect(write).trim_end().to_owned() + "\n");
    }
}
