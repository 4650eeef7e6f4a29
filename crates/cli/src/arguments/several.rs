//! Shares out the arguments of `a.b,c.d` among its functions.

/// One list of words for each of `count` functions.
///
/// As in Salt, separators that stand alone count if there are just enough of them. Otherwise
/// those inside words count too.
pub(super) fn split<'a>(
    words: &'a [String],
    separator: &str,
    count: usize,
) -> Result<Vec<Vec<&'a str>>, String> {
    let mut lists: Vec<Vec<_>> = words
        .split(|word| word == separator)
        .map(|list| list.iter().map(String::as_str).collect())
        .collect();
    if lists.len() != count {
        lists = split_within(words, separator);
    }
    if lists.len() == count {
        return Ok(lists);
    }
    Err(format!(
        "{count} functions need {count} lists of arguments, and there are {}; put a lone \
         {separator:?} between each two lists, even empty ones",
        lists.len()
    ))
}

fn split_within<'a>(words: &'a [String], separator: &str) -> Vec<Vec<&'a str>> {
    let mut lists = Vec::new();
    let mut list = Vec::new();
    for word in words {
        for (index, part) in word.split(separator).enumerate() {
            if index > 0 {
                lists.push(std::mem::take(&mut list));
            }
            if part == word {
                list.push(part);
            } else if !part.is_empty() {
                // In `a, b` the space belongs to the separator.
                list.push(part.trim());
            }
        }
    }
    lists.push(list);
    lists
}
