//! What the connections of one port share.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Workers;
use crate::config::{Gateway, Observers};
use crate::overload;

type ConnectionsByClient = Arc<Mutex<HashMap<IpAddr, usize>>>;

pub(crate) struct Port {
    pub number: u16,
    pub gateway: Arc<Gateway>,
    pub(super) workers: Arc<Workers>,
    /// Each request reads this, since reading the token takes a lock.
    is_closing: AtomicBool,
    pub(super) closing: CancellationToken,
    connections: Arc<AtomicUsize>,
    /// They are counted only while a policy limits them.
    clients: ConnectionsByClient,
    /// Its UDP port is bound, and takes new clients.
    serves_quic: Arc<AtomicBool>,
}

/// Counts one connection against its port.
pub(super) struct PortPermit(Arc<AtomicUsize>);

impl Drop for PortPermit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Counts one connection against its client.
pub(super) struct ClientPermit {
    client: IpAddr,
    clients: ConnectionsByClient,
}

impl Drop for ClientPermit {
    fn drop(&mut self) {
        if let Entry::Occupied(mut count) = self.clients.lock().entry(self.client) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

impl Port {
    pub fn new(number: u16, gateway: &Arc<Gateway>, workers: &Arc<Workers>) -> Arc<Self> {
        Arc::new(Self {
            number,
            gateway: gateway.clone(),
            workers: workers.clone(),
            is_closing: AtomicBool::new(false),
            closing: CancellationToken::new(),
            connections: Arc::default(),
            clients: Arc::default(),
            serves_quic: Arc::default(),
        })
    }

    /// Returns the same port for QUIC, which shares its limits and is closed by itself.
    pub(super) fn for_quic(&self) -> Arc<Self> {
        Arc::new(Self {
            number: self.number,
            gateway: self.gateway.clone(),
            workers: self.workers.clone(),
            is_closing: AtomicBool::new(false),
            closing: CancellationToken::new(),
            connections: self.connections.clone(),
            clients: self.clients.clone(),
            serves_quic: self.serves_quic.clone(),
        })
    }

    pub(super) fn serves_quic(&self) -> bool {
        self.serves_quic.load(Ordering::Relaxed)
    }

    pub(super) fn set_serves_quic(&self, serves: bool) {
        self.serves_quic.store(serves, Ordering::Relaxed);
    }

    /// Returns `None` if the port has `max` connections already.
    pub(super) fn admit(&self, max: Option<usize>) -> Option<PortPermit> {
        let others = self.connections.fetch_add(1, Ordering::Relaxed);
        let permit = PortPermit(self.connections.clone());
        max.is_none_or(|max| others < max).then_some(permit)
    }

    /// Returns `None` if the client has `max` connections already.
    pub(super) fn admit_client(&self, client: IpAddr, max: usize) -> Option<ClientPermit> {
        let client = overload::client_of(client);
        let mut clients = self.clients.lock();
        let count = clients.entry(client).or_default();
        if *count >= max {
            return None;
        }
        *count += 1;
        Some(ClientPermit {
            client,
            clients: self.clients.clone(),
        })
    }

    /// Asks its connections to end as soon as they can do so cleanly.
    pub fn close(&self) {
        self.is_closing.store(true, Ordering::Relaxed);
        self.closing.cancel();
    }

    pub(super) fn is_closing(&self) -> bool {
        self.is_closing.load(Ordering::Relaxed)
    }

    /// What no listener takes is logged if the port's first listener logs, and is never traced.
    pub(super) fn observers(&self) -> Option<Arc<Observers>> {
        self.gateway.snapshot.load().port_observers(self.number)
    }
}
