//! What the process holds, and which connection holds it. The two types are in one file because
//! each refers to the other.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::client::{Client, Clients};
use super::meter::Meter;
use crate::limits;

/// A client that holds this many descriptors gives way to one that holds few.
pub(super) const HEAVY: usize = 16;

static PROCESS: LazyLock<Resources> = LazyLock::new(Resources::unlimited);

tokio::task_local! {
    /// The account of the connection that this task serves.
    pub(super) static CURRENT: Arc<Account>;
}

pub(crate) fn process() -> &'static Resources {
    &PROCESS
}

pub(crate) struct Resources {
    pub(super) memory: Meter,
    /// What the accounts that have been shed held at that moment. It counts until they close.
    pub(super) memory_being_freed: AtomicUsize,
    /// This counts clients' connections, and the backend connections that are in use.
    pub(super) descriptors: Meter,
    connections: AtomicUsize,
    /// This counts idle backend connections too.
    pub(super) backend_sockets: AtomicUsize,
    accounts: Mutex<Accounts>,
    own_account: OnceLock<Arc<Account>>,
    /// This is held while the connections to shed are chosen.
    pub(super) shedding: Mutex<()>,
    pub(super) began: Instant,
    /// Asks the clients' connections that are waiting for a request to close.
    pub evict_idle_clients: Notify,
    /// Asks the pools to close idle connections.
    pub trim_pools: Notify,
    /// A health check holds one of these permits while its connection is open.
    pub probes: Semaphore,
}

#[derive(Default)]
struct Accounts {
    /// The key is the account's address in memory.
    open: foldhash::HashMap<usize, Arc<Account>>,
    clients: Clients,
}

impl Resources {
    fn unlimited() -> Self {
        Self {
            memory: Meter::unlimited(),
            memory_being_freed: AtomicUsize::new(0),
            descriptors: Meter::unlimited(),
            connections: AtomicUsize::new(0),
            backend_sockets: AtomicUsize::new(0),
            accounts: Mutex::default(),
            own_account: OnceLock::new(),
            shedding: Mutex::new(()),
            began: Instant::now(),
            evict_idle_clients: Notify::new(),
            trim_pools: Notify::new(),
            probes: Semaphore::new(1),
        }
    }

    #[cfg(test)]
    pub(super) fn for_test(memory: usize, descriptors: usize) -> &'static Self {
        let resources = Box::leak(Box::new(Self::unlimited()));
        resources.set_budgets(memory, descriptors);
        resources
    }

    pub fn set_budgets(&self, memory: usize, descriptors: usize) {
        self.memory.budget.store(memory, Ordering::Relaxed);
        self.descriptors
            .budget
            .store(descriptors, Ordering::Relaxed);
        self.probes.add_permits(descriptors / 8);
    }

    /// Returns whether there is room for work that nobody waits for.
    pub fn has_spare(&self) -> bool {
        self.memory.used() < self.memory.budget() / 2
            && self.descriptors.used() < self.descriptors.budget() / 2
    }

    /// Returns whether so many descriptors are in use that it matters who has them.
    pub(super) fn is_short_of_descriptors(&self) -> bool {
        self.descriptors.used() > self.descriptors.budget() / 2
    }

    pub fn is_under_pressure(&self) -> bool {
        self.memory.used() > self.memory.budget() / 4 * 3
    }

    pub(super) fn is_freeing_memory(&self) -> bool {
        self.memory_being_freed.load(Ordering::Relaxed) > 0
            && self.memory.used() > self.memory.budget()
    }

    /// Returns whether one more socket fits. If it barely does, the pools are asked to close idle
    /// ones.
    pub(super) fn make_room_for_socket(&self) -> bool {
        let open =
            self.connections.load(Ordering::Relaxed) + self.backend_sockets.load(Ordering::Relaxed);
        let budget = self.descriptors.budget();
        if open >= budget - budget / 8 {
            self.trim_pools.notify_waiters();
        }
        open < budget
    }

    /// Clients' connections get half of the descriptors at most, so that each can reach a backend.
    pub fn max_connections(&self) -> usize {
        (self.descriptors.budget() / 2).clamp(1, limits::CONNECTIONS)
    }

    pub fn has_room_for_connection(&self) -> bool {
        self.make_room_for_socket()
            && self.connections.load(Ordering::Relaxed) < self.max_connections()
            && self.descriptors.free() > self.descriptors.budget() / 8
    }

    /// Returns whether this client holds so much that a full proxy turns it away.
    pub fn is_heavy(&self, client: IpAddr) -> bool {
        self.descriptors_of(client) >= HEAVY
    }

    pub(super) fn descriptors_of(&self, client: IpAddr) -> usize {
        self.accounts.lock().clients.descriptors_of(client)
    }

    /// Opens the account of a new connection, which starts out waiting for its client.
    pub(super) fn open_account(&'static self, client: IpAddr) -> Arc<Account> {
        let mut accounts = self.accounts.lock();
        let account = Account::new(self, accounts.clients.add_connection(client));
        accounts
            .open
            .insert(Arc::as_ptr(&account).addr(), account.clone());
        drop(accounts);
        self.connections.fetch_add(1, Ordering::Relaxed);
        account.add_descriptor();
        account.set_waiting(true);
        account
    }

    pub(super) fn close_account(&self, account: &Arc<Account>) {
        account.remove_descriptor();
        self.connections.fetch_sub(1, Ordering::Relaxed);
        let mut accounts = self.accounts.lock();
        accounts.open.remove(&Arc::as_ptr(account).addr());
        accounts.clients.remove_connection(&account.client());
        // From here on it cannot be shed, since shedding happens under the same lock.
        account.is_shed.store(true, Ordering::Relaxed);
        let freed = account.memory_when_shed.load(Ordering::Relaxed);
        self.memory_being_freed.fetch_sub(freed, Ordering::Relaxed);
    }

    pub(super) fn open_accounts(&self) -> Vec<Arc<Account>> {
        self.accounts.lock().open.values().cloned().collect()
    }

    /// Returns the account for work that belongs to no client's connection.
    pub(super) fn own_account(&'static self) -> Arc<Account> {
        let account = self
            .own_account
            .get_or_init(|| Account::new(self, Client::new(Ipv4Addr::UNSPECIFIED.into())));
        account.clone()
    }
}

/// What one connection holds.
pub(crate) struct Account {
    pub(super) resources: &'static Resources,
    /// A PROXY header changes the client.
    client: Mutex<Arc<Client>>,
    pub(super) memory: AtomicUsize,
    pub(super) descriptors: AtomicUsize,
    /// When it began to wait for its client, in milliseconds from the start plus one. It is 0 while
    /// the connection is not waiting.
    waiting_since: AtomicU64,
    pub(super) task: OnceLock<AbortHandle>,
    is_shed: AtomicBool,
    memory_when_shed: AtomicUsize,
}

impl Account {
    fn new(resources: &'static Resources, client: Arc<Client>) -> Arc<Self> {
        Arc::new(Self {
            resources,
            client: Mutex::new(client),
            memory: AtomicUsize::new(0),
            descriptors: AtomicUsize::new(0),
            waiting_since: AtomicU64::new(0),
            task: OnceLock::new(),
            is_shed: AtomicBool::new(false),
            memory_when_shed: AtomicUsize::new(0),
        })
    }

    /// Returns the account of the connection whose task this is, or else the proxy's own.
    pub fn current() -> Arc<Self> {
        CURRENT
            .try_with(Arc::clone)
            .unwrap_or_else(|_| process().own_account())
    }

    pub(super) fn client(&self) -> Arc<Client> {
        self.client.lock().clone()
    }

    /// Moves the connection to the client that its PROXY header names.
    pub fn reassign(&self, address: IpAddr) {
        let mut accounts = self.resources.accounts.lock();
        let mut client = self.client.lock();
        let descriptors = self.descriptors.load(Ordering::Relaxed);
        client.descriptors.fetch_sub(descriptors, Ordering::Relaxed);
        accounts.clients.remove_connection(&client);
        *client = accounts.clients.add_connection(address);
        client.descriptors.fetch_add(descriptors, Ordering::Relaxed);
    }

    pub(super) fn add_descriptor(&self) {
        self.descriptors.fetch_add(1, Ordering::Relaxed);
        self.client
            .lock()
            .descriptors
            .fetch_add(1, Ordering::Relaxed);
        self.resources
            .descriptors
            .used
            .fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn remove_descriptor(&self) {
        self.descriptors.fetch_sub(1, Ordering::Relaxed);
        self.client
            .lock()
            .descriptors
            .fetch_sub(1, Ordering::Relaxed);
        self.resources
            .descriptors
            .used
            .fetch_sub(1, Ordering::Relaxed);
    }

    /// Returns whether descriptors are short, and its client holds many of them.
    pub(super) fn is_heavy_in_shortage(&self) -> bool {
        self.resources.is_short_of_descriptors()
            && self.client.lock().descriptors.load(Ordering::Relaxed) >= HEAVY
    }

    fn set_waiting(&self, is_waiting: bool) {
        if !is_waiting {
            self.waiting_since.store(0, Ordering::Relaxed);
        } else if self.waiting_since.load(Ordering::Relaxed) == 0 {
            let now = u64::try_from(self.resources.began.elapsed().as_millis()).unwrap_or_default();
            self.waiting_since.store(now + 1, Ordering::Relaxed);
        }
    }

    /// Returns how long it has waited for its client. `now` is the time since the start.
    pub(super) fn waited(&self, now: Duration) -> Option<Duration> {
        let since = self.waiting_since.load(Ordering::Relaxed).checked_sub(1)?;
        Some(now.saturating_sub(Duration::from_millis(since)))
    }

    pub(super) fn can_be_shed(&self) -> bool {
        self.task.get().is_some() && !self.is_shed.load(Ordering::Relaxed)
    }

    /// Aborts the connection's task, which frees all that it holds.
    pub(super) fn shed(&self) {
        let accounts = self.resources.accounts.lock();
        if self.is_shed.swap(true, Ordering::Relaxed) {
            return;
        }
        let memory = self.memory.load(Ordering::Relaxed);
        self.memory_when_shed.store(memory, Ordering::Relaxed);
        self.resources
            .memory_being_freed
            .fetch_add(memory, Ordering::Relaxed);
        drop(accounts);
        if let Some(task) = self.task.get() {
            task.abort();
        }
    }
}

/// Records whether this task's connection is waiting for its client to send or to read. Those that
/// have waited longest are shed first.
pub(crate) fn set_waiting_for_client(is_waiting: bool) {
    _ = CURRENT.try_with(|account| account.set_waiting(is_waiting));
}

/// Returns whether this task is being dropped because its connection was shed.
pub(crate) fn is_shed() -> bool {
    CURRENT
        .try_with(|account| account.is_shed.load(Ordering::Relaxed))
        .unwrap_or(false)
}

/// Returns whether this task may take memory that it could do without.
pub(crate) fn may_hold_more() -> bool {
    let account = Account::current();
    !account.resources.is_under_pressure()
        && account.memory.load(Ordering::Relaxed) < limits::OPTIONAL_MEMORY
}
