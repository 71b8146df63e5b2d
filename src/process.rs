//! What every subcommand's process has: a runtime, logs, the admin port, and signals.

use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};
use clap::{Args, ValueEnum};
use propylon_admin::Readiness;
use propylon_dataplane::Outlet;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::EnvFilter;

#[derive(Args)]
pub struct Logging {
    /// The default is text on a terminal, and JSON elsewhere.
    #[arg(long, global = true, env = "PROPYLON_LOG_FORMAT")]
    log_format: Option<Format>,
    /// The least severe of Propylon's own messages to log.
    #[arg(long, global = true, env = "PROPYLON_LOG_LEVEL", default_value = "info")]
    log_level: tracing::Level,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Json,
    Text,
}

impl Logging {
    /// Workers log too, so nothing may wait for whoever reads the log.
    pub fn start(&self) -> Arc<Outlet> {
        let outlet = Arc::new(Outlet::new(std::io::stderr()));
        // Libraries stay silent at every level, since they log headers and objects whole.
        let filter = EnvFilter::new(format!("propylon={}", self.log_level));
        let terminal = std::io::stderr().is_terminal();
        let logs =
            tracing_subscriber::fmt().with_env_filter(filter).with_writer(outlet.clone()).with_target(false);
        match self.log_format.unwrap_or(if terminal { Format::Text } else { Format::Json }) {
            Format::Json => logs.json().flatten_event(true).init(),
            Format::Text => logs.with_ansi(terminal).init(),
        }
        outlet
    }
}

/// This runtime carries no traffic. The proxy's workers have their own.
pub fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

pub async fn listen(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    let listener = match TcpListener::bind(address).await {
        // "Every interface" on a host without IPv6.
        Err(_) if address.is_ipv6() && address.ip().is_unspecified() => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    };
    listener
        .map_err(|error| anyhow!("cannot listen on {address}: {error}. Choose another address with {flag}."))
}

type Dump = Box<dyn Fn() -> Value + Send + Sync>;

pub struct Process {
    pub readiness: Readiness,
    dump: Arc<OnceLock<Dump>>,
    terminate: Signal,
    interrupt: Signal,
}

impl Process {
    /// The admin port answers from the moment that this returns, so `readiness` should await something by then.
    pub async fn start(admin: SocketAddr, readiness: Readiness) -> Result<Self> {
        let listener = listen(admin, "--admin").await?;
        tracing::info!(admin = %listener.local_addr()?, version = env!("CARGO_PKG_VERSION"), "starting");
        let dump = Arc::<OnceLock<Dump>>::default();
        let shared = dump.clone();
        let render = move || format!("{:#}\n", shared.get().map(|dump| dump()).unwrap_or_default());
        tokio::spawn(propylon_admin::serve(listener, readiness.clone(), Arc::new(render)));
        Ok(Self {
            readiness,
            dump,
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    pub fn show_config(&self, dump: impl Fn() -> Value + Send + Sync + 'static) {
        _ = self.dump.set(Box::new(dump));
    }

    pub async fn stop_requested(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
