//! Splits a command line that runs without a shell.

/// Splits as Python's `shlex.split` does, for which Salt's users have written their lines. Unlike in
/// a shell, `#` starts no comment, and in double quotes `\$` keeps its backslash.
///
/// `None` if the line ends inside a quote, or in a backslash.
pub(super) fn split(line: &str) -> Option<Vec<String>> {
    let (mut words, mut word) = (Vec::new(), None::<String>);
    let mut quote = None;
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        if quote.is_none() && matches!(character, ' ' | '\t' | '\r' | '\n') {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match (quote, character) {
            (None, '\'' | '"') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            (None | Some('"'), '\\') => {
                let escaped = characters.next()?;
                if quote.is_some() && !matches!(escaped, '"' | '\\') {
                    word.push('\\');
                }
                word.push(escaped);
            }
            _ => word.push(character),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}
