//! Decides who may have a descriptor.
//!
//! A request gets a backend connection while what its backend and its client hold together is less
//! than [`SHARE`] times what is free. So the more one of them has taken, the sooner it is refused,
//! and some descriptors always remain for another. An idle connection counts as free, and is closed
//! when its descriptor is needed.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rustix::io::Errno;
use tokio::time::sleep;

use super::resources::{Account, HEAVY, Resources, process};
use super::shed;

const SHARE: usize = 4;
/// This is long enough for the workers to close what they have been asked to.
const PAUSE: Duration = Duration::from_millis(2);
/// How often a new backend connection waits for idle ones to close.
const PAUSES: usize = 100;

/// Counts the connections to one backend that are in use.
#[derive(Clone, Default)]
pub(crate) struct BackendDescriptors(Arc<AtomicUsize>);

/// Counts a backend connection as in use until it is dropped.
pub(crate) struct DescriptorGuard {
    account: Arc<Account>,
    backend: BackendDescriptors,
}

impl BackendDescriptors {
    /// Returns `None` if the backend and this task's client have had their share.
    pub fn reserve(&self) -> Option<DescriptorGuard> {
        let account = Account::current();
        let descriptors = &account.resources.descriptors;
        // Below half of the budget, the rule holds whoever has the descriptors.
        if account.resources.is_short_of_descriptors() {
            let of_backend = self.0.load(Ordering::Relaxed);
            let of_client = account.client().descriptors.load(Ordering::Relaxed);
            if of_backend + of_client >= SHARE * descriptors.free() {
                account.resources.evict_idle_clients.notify_waiters();
                return None;
            }
        }
        account.add_descriptor();
        self.0.fetch_add(1, Ordering::Relaxed);
        Some(DescriptorGuard {
            account,
            backend: self.clone(),
        })
    }
}

impl Drop for DescriptorGuard {
    fn drop(&mut self) {
        self.account.remove_descriptor();
        self.backend.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Counts a backend socket as open, whether it is in use or idle.
pub(crate) struct OpenSocket(&'static Resources);

impl OpenSocket {
    pub fn try_acquire() -> Option<Self> {
        let resources = process();
        if !resources.make_room_for_socket() {
            return None;
        }
        resources.backend_sockets.fetch_add(1, Ordering::Relaxed);
        Some(Self(resources))
    }

    /// Waits a moment for idle sockets to close, if there is no room.
    pub async fn acquire() -> io::Result<Self> {
        for _ in 0..PAUSES {
            if let Some(socket) = Self::try_acquire() {
                return Ok(socket);
            }
            sleep(PAUSE).await;
        }
        Err(io::Error::new(
            io::ErrorKind::QuotaExceeded,
            "the proxy has no descriptor to spare",
        ))
    }
}

impl Drop for OpenSocket {
    fn drop(&mut self) {
        self.0.backend_sockets.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Closes idle connections, and then slow ones and those of heavier clients, until this client's
/// connection fits. Returns `false` if the client is to be turned away instead, because it has many
/// already.
pub(crate) async fn make_room_for(resources: &Resources, client: IpAddr) -> bool {
    loop {
        resources.evict_idle_clients.notify_waiters();
        sleep(PAUSE).await;
        if resources.has_room_for_connection() {
            return true;
        }
        let held = resources.descriptors_of(client);
        let closed = shed::for_descriptors(resources, held);
        if closed == 0 {
            if held >= HEAVY {
                return false;
            }
            sleep(10 * PAUSE).await;
        }
    }
}

/// Gives one kind to all the errors that come of what this machine lacks.
pub(crate) fn mark_shortage(error: io::Error) -> io::Error {
    match Errno::from_io_error(&error) {
        Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM) => {
            io::Error::new(io::ErrorKind::QuotaExceeded, error)
        }
        _ => error,
    }
}

/// Returns whether an error comes of what this machine lacks. Such an error says nothing about an
/// endpoint.
pub(crate) fn is_shortage(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::QuotaExceeded
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::runtime::Handle;
    use tokio::sync::oneshot;

    use super::*;
    use crate::overload::Registration;

    /// Opens a connection that takes as many of a backend's descriptors as it wants and may have,
    /// and keeps them.
    async fn take(
        resources: &'static Resources,
        client: u8,
        backend: &BackendDescriptors,
        wanted: usize,
    ) -> usize {
        let backend = backend.clone();
        let (tell, taken) = oneshot::channel();
        Registration::new(resources, [192, 0, 2, client].into()).spawn(
            &Handle::current(),
            async move {
                crate::overload::set_waiting_for_client(false);
                let guards: Vec<_> = (0..wanted).map_while(|_| backend.reserve()).collect();
                _ = tell.send(guards.len());
                pending::<()>().await;
            },
        );
        taken.await.unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn one_client_leaves_room_for_others_even_at_the_same_backend() {
        let resources = Resources::for_test(usize::MAX, 1000);
        let slow = BackendDescriptors::default();
        assert_eq!(take(resources, 1, &slow, 1000).await, 666);
        assert_eq!(take(resources, 1, &slow, 1).await, 0);
        assert_eq!(take(resources, 2, &slow, 10).await, 10);
    }

    #[tokio::test(start_paused = true)]
    async fn one_backend_leaves_room_for_others_however_many_clients_wait_for_it() {
        let resources = Resources::for_test(usize::MAX, 1000);
        let slow = BackendDescriptors::default();
        let mut client = 0;
        while take(resources, client, &slow, 10).await > 0 {
            client += 1;
        }
        assert!(resources.has_room_for_connection());
        assert_eq!(
            take(resources, 255, &BackendDescriptors::default(), 50).await,
            50
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_proxy_turns_its_heaviest_client_away_and_sheds_it_for_a_newcomer() {
        let resources = Resources::for_test(usize::MAX, 100);
        while resources.has_room_for_connection() {
            take(resources, 1, &BackendDescriptors::default(), 0).await;
        }
        assert!(!make_room_for(resources, [192, 0, 2, 1].into()).await);
        assert!(make_room_for(resources, [192, 0, 2, 2].into()).await);
        assert_eq!(resources.descriptors_of([192, 0, 2, 1].into()), 49);
    }
}
