//! Metrics. Every series belongs to a part of the config, and goes with it.

use std::sync::Weak;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
};

use crate::proxy::{Served, Shared};

const CLASSES: [&str; 5] = ["1xx", "2xx", "3xx", "4xx", "5xx"];
const VALID: &str = "the names of our metrics are valid";

/// Responses, by the class of their status.
#[derive(Default)]
pub(crate) struct Responses([AtomicU64; 5]);

impl Responses {
    pub fn count(&self, status: u16) {
        if let Some(count) = self.0.get(usize::from(status / 100).clamp(1, 5) - 1) {
            count.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn export(&self, into: &IntCounterVec, gateway: &str, route: &str) {
        for (class, count) in CLASSES.iter().zip(&self.0) {
            if let count @ 1.. = count.load(Ordering::Relaxed) {
                into.with_label_values(&[gateway, route, class]).inc_by(count);
            }
        }
    }
}

/// One Gateway's.
pub(crate) struct Metrics {
    /// The responses to requests that matched no route.
    pub unrouted: Responses,
    pub retries: IntCounter,
    pub version: IntGauge,
    pub lost_lines: IntCounter,
    pub spans: IntCounterVec,
    duration: Histogram,
    failures: IntCounterVec,
    answers: IntCounterVec,
    connections: IntGauge,
    accepted: IntCounter,
}

pub(crate) struct OpenConnection(IntGauge);

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Metrics {
    pub fn new(gateway: &str) -> Self {
        let opts = |name: &str, help: &str| Opts::new(name, help).const_label("gateway", gateway);
        let duration = opts(
            "propylon_http_request_duration_seconds",
            "From a request's head to the end of its response.",
        );
        let buckets =
            vec![0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];
        let failures =
            opts("propylon_failures_total", "Requests and streams that the proxy refused or ended itself.");
        let answers =
            opts("propylon_answers_total", "Requests that the proxy answered itself, as the config asks.");
        let lost_lines =
            opts("propylon_access_log_dropped_total", "Lines of the access log that found its queue full.");
        let spans = opts("propylon_spans_total", "Spans that were sent to the collector, or dropped.");
        let spans = IntCounterVec::new(spans, &["outcome"]).expect(VALID);
        spans.with_label_values(&["dropped"]).reset();
        Self {
            lost_lines: IntCounter::with_opts(lost_lines).expect(VALID),
            spans,
            unrouted: Responses::default(),
            retries: IntCounter::with_opts(opts("propylon_http_retries_total", "Attempts after the first."))
                .expect(VALID),
            version: IntGauge::with_opts(opts(
                "propylon_config_version",
                "The version of the config being served.",
            ))
            .expect(VALID),
            duration: Histogram::with_opts(HistogramOpts::from(duration).buckets(buckets)).expect(VALID),
            failures: IntCounterVec::new(failures, &["reason"]).expect(VALID),
            answers: IntCounterVec::new(answers, &["reason"]).expect(VALID),
            connections: IntGauge::with_opts(opts("propylon_connections", "Clients' open TCP connections."))
                .expect(VALID),
            accepted: IntCounter::with_opts(opts(
                "propylon_connections_total",
                "Clients' accepted TCP connections.",
            ))
            .expect(VALID),
        }
    }

    pub fn connection(&self) -> OpenConnection {
        self.accepted.inc();
        self.connections.inc();
        OpenConnection(self.connections.clone())
    }

    pub fn request(&self, duration: Duration) {
        self.duration.observe(duration.as_secs_f64());
    }

    pub fn failure(&self, reason: &str) {
        self.failures.with_label_values(&[reason]).inc();
    }

    pub fn answer(&self, reason: &str) {
        self.answers.with_label_values(&[reason]).inc();
    }

    fn collect(&self) -> impl Iterator<Item = MetricFamily> {
        let all: [&dyn Collector; 9] = [
            &self.lost_lines,
            &self.spans,
            &self.retries,
            &self.version,
            &self.duration,
            &self.failures,
            &self.answers,
            &self.connections,
            &self.accepted,
        ];
        all.into_iter().flat_map(Collector::collect)
    }
}

pub(crate) fn register(proxy: Weak<Shared>) {
    let identity =
        Desc::new("propylon_proxy".into(), "The data plane.".into(), Vec::new(), [].into()).expect(VALID);
    if let Err(error) = prometheus::register(Box::new(Exporter { proxy, identity })) {
        tracing::error!(%error, "cannot export the proxy's metrics");
    }
}

/// Reads the counts from the live config when it is scraped.
struct Exporter {
    proxy: Weak<Shared>,
    identity: Desc,
}

impl Collector for Exporter {
    fn desc(&self) -> Vec<&Desc> {
        vec![&self.identity]
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let Some(proxy) = self.proxy.upgrade() else { return Vec::new() };
        let requests = Opts::new(
            "propylon_http_requests_total",
            "Requests that were answered. The route is empty if none matched.",
        );
        let requests = IntCounterVec::new(requests, &["gateway", "route", "status"]).expect(VALID);
        let endpoints = Opts::new(
            "propylon_backend_endpoints",
            "A backend's endpoints: healthy, unhealthy by its check, or ejected.",
        );
        let endpoints = IntGaugeVec::new(endpoints, &["gateway", "backend", "state"]).expect(VALID);
        let loads =
            Opts::new("propylon_backend_reported_load", "The mean of what a backend's endpoints report.");
        let loads = GaugeVec::new(loads, &["gateway", "backend", "metric"]).expect(VALID);
        let stores = Opts::new(
            "propylon_rate_limit_store_up",
            "Whether global rate limits are counted in their store.",
        );
        let stores = IntGaugeVec::new(stores, &["gateway"]).expect(VALID);
        let gauges = |name, help, labels| GaugeVec::new(Opts::new(name, help), labels).expect(VALID);
        let ages = gauges("propylon_config_age_seconds", "Since the config last changed.", &["gateway"][..]);
        let expiries = gauges(
            "propylon_certificate_expiry_timestamp_seconds",
            "When the first of the certificates of a listener, or of an Ingress's host, expires.",
            &["gateway", "served_by"],
        );
        // Updates wait only while the lists are copied.
        let lists = |Served { config, .. }: &Served| {
            let gateway = &*config.gateway().name;
            ages.with_label_values(&[gateway]).set(config.age().as_secs_f64());
            for (name, expiry) in config.expiries() {
                #[allow(clippy::cast_precision_loss, reason = "a time in seconds has fewer than 52 bits")]
                expiries.with_label_values(&[gateway, name]).set(*expiry as f64);
            }
            let (routes, backends): (Vec<_>, Vec<_>) =
                (config.routes().cloned().collect(), config.backends().cloned().collect());
            (config.gateway().clone(), routes, backends)
        };
        let gateways: Vec<_> = proxy.state.lock().gateways.values().map(lists).collect();
        let mut families = Vec::new();
        for (gateway, routes, backends) in gateways {
            if let Some(store) = &*gateway.store.load() {
                stores.with_label_values(&[&*gateway.name]).set(store.is_up().into());
            }
            let (metrics, gateway) = (&gateway.metrics, &*gateway.name);
            families.extend(metrics.collect());
            metrics.unrouted.export(&requests, gateway, "");
            routes.iter().for_each(|route| route.responses.export(&requests, gateway, &route.name));
            for backend in backends {
                let members = backend.members_now();
                for (metric, mean) in members.reported_load() {
                    loads.with_label_values(&[gateway, &*backend.name, metric]).set(mean);
                }
                for state in members.states() {
                    endpoints.with_label_values(&[gateway, &*backend.name, state]).inc();
                }
            }
        }
        let own: [&dyn Collector; 6] = [&requests, &endpoints, &loads, &stores, &ages, &expiries];
        families.extend(own.into_iter().flat_map(Collector::collect));
        families
    }
}
