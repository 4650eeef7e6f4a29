use std::collections::HashMap;
use std::hash::Hash;

use parking_lot::Mutex;
use tokio::sync::watch;

/// Wakes only the tasks that wait for one minion or one job, since thousands may wait at once.
pub(crate) struct Waiters<K>(Mutex<HashMap<K, watch::Sender<()>>>);

pub struct Waiter<'a, K: Eq + Hash> {
    all: &'a Waiters<K>,
    key: K,
    receiver: watch::Receiver<()>,
}

impl<K> Default for Waiters<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash> Waiters<K> {
    pub(crate) fn subscribe(&self, key: K) -> Waiter<'_, K> {
        let receiver = self.0.lock().entry(key.clone()).or_default().subscribe();
        Waiter {
            all: self,
            key,
            receiver,
        }
    }

    pub(crate) fn wake<'a>(&self, keys: impl IntoIterator<Item = &'a K>)
    where
        K: 'a,
    {
        let waiters = self.0.lock();
        for sender in keys.into_iter().filter_map(|key| waiters.get(key)) {
            sender.send_replace(());
        }
    }
}

impl<K: Eq + Hash> Waiter<'_, K> {
    /// Returns at once if there was a wake since the last call.
    pub async fn woken(&mut self) {
        // The sender lasts as long as any waiter does.
        let _ = self.receiver.changed().await;
    }
}

impl<K: Eq + Hash> Drop for Waiter<'_, K> {
    fn drop(&mut self) {
        let mut waiters = self.all.0.lock();
        // The receiver is dropped under the lock. Otherwise two waiters that leave together could
        // each see the other, and neither would remove the key.
        self.receiver = watch::Sender::new(()).subscribe();
        if waiters.get(&self.key).is_some_and(watch::Sender::is_closed) {
            waiters.remove(&self.key);
        }
    }
}
