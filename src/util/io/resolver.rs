//! Looks up names, and falls back on the addresses that a name had last.
//!
//! Landlock's rule for `/etc/resolv.conf` stays with the old file when a network manager renames a
//! new one over it. The system's resolver then has no name server, for as long as this process
//! lives.

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Semaphore;

/// Leaves time to connect, where there are older addresses to try.
const TIMEOUT: Duration = Duration::from_secs(3);
/// Further ones are not kept.
const MAX_NAMES: usize = 1024;
/// Fewer than the runtime has threads for, so none waits in its queue.
const MAX_RUNNING: usize = 128;

static RESOLVER: Resolver = Resolver(Mutex::new(BTreeMap::new()));

/// The addresses have port 0.
pub async fn look_up(name: &str) -> io::Result<Vec<SocketAddr>> {
    let owned = name.to_owned();
    let lookup = in_turn(move || Ok((owned, 0).to_socket_addrs()?.collect()));
    RESOLVER.addresses(name, lookup).await
}

/// Waits for its turn here, where it can be given up. From the runtime's queue, a lookup would leave
/// even after its host was revoked.
async fn in_turn(
    lookup: impl FnOnce() -> io::Result<Vec<SocketAddr>> + Send + 'static,
) -> io::Result<Vec<SocketAddr>> {
    static TURNS: Semaphore = Semaphore::const_new(MAX_RUNNING);
    let turn = TURNS.acquire().await;
    let work = move || {
        let _turn = turn;
        lookup()
    };
    tokio::task::spawn_blocking(work).await?
}

struct Resolver(Mutex<BTreeMap<String, Vec<SocketAddr>>>);

impl Resolver {
    fn known(&self) -> MutexGuard<'_, BTreeMap<String, Vec<SocketAddr>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn addresses(
        &self,
        name: &str,
        lookup: impl Future<Output = io::Result<Vec<SocketAddr>>>,
    ) -> io::Result<Vec<SocketAddr>> {
        let last = self.known().get(name).cloned();
        let found = match last {
            Some(last) => match tokio::time::timeout(TIMEOUT, lookup).await {
                Ok(Ok(found)) => found,
                _ => last,
            },
            None => lookup.await?,
        };
        let mut known = self.known();
        if known.len() < MAX_NAMES || known.contains_key(name) {
            known.insert(name.into(), found.clone());
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_lookup_that_is_given_up_while_it_waits_never_starts() {
        static SLOW_SERVER: Mutex<()> = Mutex::new(());
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        let runtime = runtime.unwrap();
        let started = Arc::new(AtomicUsize::new(0));
        let (entered, silence) = (runtime.enter(), SLOW_SERVER.lock());

        for _ in 0..MAX_RUNNING * 2 {
            let started = Arc::clone(&started);
            let lookup = in_turn(move || {
                started.fetch_add(1, SeqCst);
                drop(SLOW_SERVER.lock());
                Ok(Vec::new())
            });
            assert!(lookup.now_or_never().is_none());
        }
        drop((entered, silence));
        while Arc::strong_count(&started) > 1 {
            std::thread::yield_now();
        }

        assert!((1..=MAX_RUNNING).contains(&started.load(SeqCst)));
    }

    #[tokio::test]
    async fn a_name_that_no_longer_resolves_keeps_its_last_addresses() {
        let resolver = Resolver(Mutex::default());
        let [old, new] = [1, 2].map(|last| vec![SocketAddr::from(([127, 0, 0, last], 0))]);
        let failure = async || Err(io::Error::other("no name server"));

        for addresses in [old, new] {
            assert_eq!(
                resolver
                    .addresses("a", async { Ok(addresses.clone()) })
                    .await
                    .unwrap(),
                addresses
            );
            assert_eq!(resolver.addresses("a", failure()).await.unwrap(), addresses);
        }
        assert!(resolver.addresses("b", failure()).await.is_err());
    }
}
