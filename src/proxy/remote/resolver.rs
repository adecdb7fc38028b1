//! Looks up names, and falls back on the addresses that a name had last.
//!
//! Landlock's rule for `/etc/resolv.conf` stays with the old file when a network manager renames a
//! new one over it. The system's resolver then has no name server, for as long as this process
//! lives.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};

/// Leaves time to connect, where there are older addresses to try.
const TIMEOUT: Duration = Duration::from_secs(3);

/// The only names are those of the URL and of an HTTP proxy.
#[derive(Clone, Default)]
pub(super) struct Resolver(Arc<Mutex<BTreeMap<String, Vec<SocketAddr>>>>);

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
        self.known().insert(name.into(), found.clone());
        Ok(found)
    }
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let resolver = self.clone();
        Box::pin(async move {
            let lookup = async { Ok(tokio::net::lookup_host((name.as_str(), 0)).await?.collect()) };
            Ok(Box::new(resolver.addresses(name.as_str(), lookup).await?.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_name_that_no_longer_resolves_keeps_its_last_addresses() {
        let resolver = Resolver::default();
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
