//! Flags that several subcommands share.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use propylon_crds::DEFAULT_CONTROLLER_NAME;
use propylon_dataplane::client::ControllerLink;
use propylon_dataplane::{DrainTimes, PortSharing, Proxy};
use propylon_inspect::Sources;
use propylon_ir::Authorities;
use tokio::time::{Instant, sleep_until};

use crate::process::Process;

#[derive(Args)]
pub struct Link {
    #[arg(long, value_name = "HOST:PORT")]
    controller: String,
    /// The certificate of the controller's CA.
    #[arg(long, value_name = "PEM", allow_hyphen_values = true)]
    controller_ca: String,
    /// A ServiceAccount token for the audience propylon.dev.
    #[arg(long, value_name = "PATH")]
    token_file: PathBuf,
}

impl Link {
    pub fn build(self) -> Result<ControllerLink> {
        let ca = Authorities(self.controller_ca.into());
        Ok(ControllerLink::new(self.controller, &ca, self.token_file)?)
    }
}

#[derive(Args)]
pub struct Capacity {
    /// Worker threads. The default is the container's CPU limit, or else the number of cores.
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// The process's memory limit, of which traffic may hold half. The default is the container's.
    #[arg(long, value_name = "MIB", env = "PROPYLON_MEMORY_LIMIT")]
    memory_limit: Option<NonZeroUsize>,
}

impl Capacity {
    pub fn threads(&self) -> Result<NonZeroUsize> {
        Ok(self
            .threads
            .map_or_else(std::thread::available_parallelism, Ok)?)
    }

    /// In bytes.
    pub fn memory_limit(&self) -> Option<usize> {
        self.memory_limit
            .map(|mebibytes| mebibytes.get().saturating_mul(1 << 20))
    }
}

#[derive(Args)]
pub struct Serving {
    #[command(flatten)]
    capacity: Capacity,
    /// How long to keep accepting after SIGTERM, while a load balancer withdraws this proxy.
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration)]
    drain_delay: Duration,
    /// How long to wait after that for requests to finish.
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration)]
    drain_timeout: Duration,
}

pub fn duration(text: &str) -> Result<Duration, propylon_crds::spec::InvalidDuration> {
    propylon_crds::spec::milliseconds(text).map(Duration::from_millis)
}

impl Serving {
    pub fn start(&self, process: &Process, sharing: PortSharing) -> Result<Proxy> {
        let capacity = &self.capacity;
        let proxy = Proxy::start(capacity.threads()?, capacity.memory_limit(), sharing)?;
        let dumped = proxy.clone();
        let scraped = proxy.clone();
        let watched = proxy.clone();
        process.show_config(move || dumped.dump());
        process.show_metrics(move || scraped.metrics());
        process.show_traffic(move || watched.traffic());
        Ok(proxy)
    }

    /// Serves until a signal, and then drains. A second signal ends the drain.
    pub async fn until_drained(&self, proxy: &Proxy, process: &mut Process) {
        process.stop_requested().await;
        tracing::info!("draining");
        let end_of_delay = Instant::now() + self.drain_delay;
        // Once a terminating pod fails its probe, kube-proxy sends its UDP flows to other pods,
        // which know nothing of its QUIC connections.
        let draining = proxy.clone();
        let still_serves = move || Instant::now() < end_of_delay || draining.has_quic_connections();
        let _unready = process.readiness.draining(still_serves);
        let drain = async {
            sleep_until(end_of_delay).await;
            let times = DrainTimes {
                delay: self.drain_delay,
                timeout: self.drain_timeout,
            };
            proxy.drain(times).await;
        };
        tokio::select! {
            () = drain => {}
            () = process.stop_requested() => {}
        }
    }
}

#[derive(Args)]
pub struct Tenancy {
    /// The controllerName of this installation's classes, if not propylon.dev/gateway-controller.
    #[arg(long, value_name = "DOMAIN/NAME")]
    pub controller_name: Option<String>,
    /// An outside host that a cluster's ExternalName Services and XBackends may name: a hostname, a
    /// wildcard such as '*.example.com', or '*' for all. Repeat it for several.
    #[arg(long = "allow-external-host", value_name = "HOST")]
    pub external_hosts: Vec<String>,
    /// This cluster's name in the source-cluster label of a ServiceImport's EndpointSlices.
    #[arg(long, value_name = "NAME")]
    pub cluster_name: Option<String>,
}

impl Tenancy {
    /// Returns sources that have these settings, and nothing to read.
    pub fn sources(&self) -> Sources {
        Sources {
            external_hosts: self.external_hosts.clone(),
            cluster_name: self.cluster_name.clone(),
            controller_name: self.controller_name.clone(),
            ..Sources::default()
        }
    }

    pub fn controller_name_or_default(&self) -> String {
        let name = self.controller_name.as_deref();
        name.unwrap_or(DEFAULT_CONTROLLER_NAME).into()
    }
}
