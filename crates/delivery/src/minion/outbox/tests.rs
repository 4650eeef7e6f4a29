use super::*;

struct InMemory(Vec<u8>);

impl ChunkFile for InMemory {
    fn read_chunk(&self, index: u32) -> std::io::Result<Vec<u8>> {
        Ok(self.0[index as usize * CHUNK_BYTES..][..CHUNK_BYTES].to_vec())
    }
}

fn due_at(outbox: &Outbox, seconds: u64) -> Vec<Up> {
    let mut due = Vec::new();
    outbox.take_due(Duration::from_secs(seconds), &mut |_| true, &mut due);
    due
}

#[test]
fn a_completion_is_repeated_ever_more_rarely_until_it_is_confirmed() {
    let (outbox, job) = (Outbox::default(), JobId::random());
    assert!(outbox.start(job));
    assert!(
        !outbox.confirm(job),
        "a job that still runs has nothing to confirm"
    );
    outbox.complete(job, Completion::Interrupted, None);
    let sent_at = |seconds| due_at(&outbox, seconds).len();
    assert_eq!([0, 0, 1, 2, 3, 4].map(sent_at), [2, 0, 1, 0, 1, 0]);
    outbox.start_over();
    assert_eq!(sent_at(4), 1);
    assert!(outbox.confirm(job));
    assert_eq!((sent_at(100), outbox.open_jobs()), (0, Vec::new()));
}

#[test]
fn chunks_go_under_a_window_and_ahead_of_their_return() {
    let value = "x".repeat(6 * CHUNK_BYTES).into();
    let mut returned = Return::new(&value, 0, usize::MAX);
    let file = Box::new(InMemory(returned.split_off_chunks()));
    let (outbox, job) = (Outbox::default(), JobId::random());
    outbox.complete(job, Completion::Returned(returned.clone()), Some(file));

    let mut received = BTreeMap::new();
    let mut step = |seconds, stored: &[u32]| -> Vec<_> {
        stored
            .iter()
            .for_each(|index| outbox.confirm_chunk(job, *index));
        let describe = |message| match message {
            Up::Chunk(_, Chunk { index, bytes }) => {
                received.insert(index, bytes);
                Some(index)
            }
            _ => None,
        };
        due_at(&outbox, seconds).into_iter().map(describe).collect()
    };
    assert_eq!(step(0, &[]), [0, 1, 2, 3].map(Some));
    assert_eq!(step(0, &[0, 2, 3]), [4, 5].map(Some));
    assert_eq!(step(1, &[4, 5]), [Some(1)]);
    assert_eq!(step(1, &[1]), [None]);
    returned.join(received.into_values().flatten().collect());
    assert_eq!(returned.value().unwrap(), value);
}
