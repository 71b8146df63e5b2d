//! The worker threads, and the count of clients' connections on them.

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::FutureExt;
use propylon_admin::tasks;
use rustix::process::{Resource, getrlimit, setpriority_process, setrlimit};
use tokio::runtime::{Builder, Handle};
use tokio::time::{sleep, timeout};

use super::quic_connections::QuicConnections;
use crate::net::{ListenAddress, PipePool, PortSharing};
use crate::overload::{self, Offload, Registration};
use crate::{limits, upstream};

const HEARTBEAT: Duration = Duration::from_secs(5);
/// A worker that has not run its heartbeat for this long fails `/healthz`.
const STUCK_AFTER: Duration = Duration::from_mins(1);

/// Work that is taken off a worker gives way to the workers.
const OFFLOAD_NICENESS: i32 = 10;

pub(crate) struct Workers {
    all: Vec<Arc<Worker>>,
    /// Where connections are accepted, so that a busy worker keeps none from the others.
    acceptor: Option<Handle>,
    pub(super) pipes: PipePool,
    pub(super) port_sharing: PortSharing,
    /// It is for requests that take long to route.
    pub(super) routing: Offload,
    pub quic_connections: QuicConnections,
}

pub(super) struct Worker {
    pub runtime: Handle,
    connections: AtomicUsize,
}

impl Worker {
    pub fn serve(
        self: &Arc<Self>,
        registration: Registration,
        connection: impl Future<Output = ()> + Send + 'static,
    ) {
        self.connections.fetch_add(1, Ordering::Relaxed);
        let guard = ConnectionGuard(self.clone());
        registration.spawn(&self.runtime, connection.map(move |()| drop(guard)));
    }
}

/// Counts one connection while it lives.
struct ConnectionGuard(Arc<Worker>);

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Workers {
    /// The threads last as long as the process.
    pub fn start(
        threads: NonZeroUsize,
        memory_limit: Option<usize>,
        port_sharing: PortSharing,
    ) -> io::Result<Self> {
        let spare = raise_descriptor_limit()?.saturating_sub(32 + 8 * threads.get());
        let pipes = (spare / 512).min(limits::PIPES);
        overload::process().set_budgets(overload::memory_budget(memory_limit)?, spare - 2 * pipes);
        overload::export_metrics();
        let mut all = Vec::new();
        for index in 0..threads.get() {
            let runtime = start_thread(format!("worker-{index}"))?;
            all.push(Arc::new(Worker {
                runtime,
                connections: AtomicUsize::new(0),
            }));
        }
        let acceptor = match &all[..] {
            [only] => only.runtime.clone(),
            _ => start_thread("acceptor".into())?,
        };
        Ok(Self {
            all,
            acceptor: Some(acceptor),
            pipes: PipePool::new(pipes),
            port_sharing,
            routing: Offload::default(),
            quic_connections: QuicConnections::default(),
        })
    }

    /// Makes the workers of a dry run, which has no connections.
    pub fn none() -> Self {
        Self {
            all: Vec::new(),
            acceptor: None,
            pipes: PipePool::new(0),
            port_sharing: PortSharing::Exclusive,
            routing: Offload::default(),
            quic_connections: QuicConnections::default(),
        }
    }

    /// Returns when every connection has ended, or the time is up.
    pub async fn until_idle(&self, time_limit: Duration) {
        let all_ended = async {
            while self.connections() > 0 {
                sleep(Duration::from_millis(10)).await;
            }
        };
        if timeout(time_limit, all_ended).await.is_err() {
            let connections = self.connections();
            tracing::warn!(connections, "the drain timed out; closing what is left");
        }
    }

    fn connections(&self) -> usize {
        self.all
            .iter()
            .map(|worker| worker.connections.load(Ordering::Relaxed))
            .sum()
    }

    /// Serves a connection on the worker that has the fewest.
    pub fn serve(
        &self,
        registration: Registration,
        connection: impl Future<Output = ()> + Send + 'static,
    ) {
        if let Some(worker) = self
            .all
            .iter()
            .min_by_key(|worker| worker.connections.load(Ordering::Relaxed))
        {
            worker.serve(registration, connection);
        }
    }

    pub(super) fn all(&self) -> &[Arc<Worker>] {
        &self.all
    }

    /// Runs a port's own task. A UDP port relays its traffic itself, so those spread over the
    /// workers.
    pub fn spawn(&self, address: ListenAddress, task: impl Future<Output = ()> + Send + 'static) {
        let worker = self
            .all
            .get(usize::from(address.socket.port()) % self.all.len());
        let runtime = if address.udp {
            worker.map(|worker| &worker.runtime)
        } else {
            self.acceptor.as_ref()
        };
        if let Some(runtime) = runtime {
            runtime.spawn(tasks::essential("a listener", task));
        }
    }
}

fn start_thread(name: String) -> io::Result<Handle> {
    // The runtime itself starts only the threads for offloaded work.
    let runtime = Builder::new_current_thread()
        .thread_name("offload")
        .on_thread_start(|| {
            tasks::tolerate_panics();
            _ = setpriority_process(None, OFFLOAD_NICENESS);
        })
        .enable_all()
        .build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name(name)
        .spawn(move || runtime.block_on(tasks::essential("a worker", work())))?;
    Ok(handle)
}

/// What a worker's thread does besides serving clients.
async fn work() {
    tasks::tolerate_panics();
    let heartbeat = async {
        loop {
            let _deadline = tasks::deadline("a worker", STUCK_AFTER);
            sleep(HEARTBEAT).await;
        }
    };
    tokio::join!(upstream::sweep_pools(), heartbeat);
}

fn raise_descriptor_limit() -> io::Result<usize> {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum.or(limit.current);
    setrlimit(Resource::Nofile, limit)?;
    Ok(limit
        .current
        .and_then(|current| current.try_into().ok())
        .unwrap_or(1 << 30))
}
