use std::fs;

/// The processes that any thread of `parent` has started.
pub(crate) fn children(parent: u32) -> Vec<i32> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter();
    let lists = (threads.flatten().flatten())
        .flat_map(|thread| fs::read_to_string(thread.path().join("children")));
    let lists: String = lists.collect();
    lists.split_whitespace().flat_map(str::parse).collect()
}
