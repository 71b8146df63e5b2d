//! Writes the metrics of routes in Prometheus's text format.
//!
//! A route has some forty series, so thousands of routes make tens of megabytes. The text is
//! therefore made a piece at a time, and without the `prometheus` crate, which allocates for each
//! label of each sample.

use std::fmt::{Display, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use propylon_ir::traffic::DURATION_BOUNDS;

use super::grpc_status::GrpcStatus;
use super::route_stats::{Histogram, RouteStats};

/// How many routes go into one piece of text.
const BATCH: usize = 16;

/// What follows a route's labels in the line of each bucket.
static BUCKET_LABELS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let bounds =
        DURATION_BOUNDS.map(|micros| Duration::from_micros(micros).as_secs_f64().to_string());
    let bounds = bounds.into_iter().chain(["+Inf".into()]);
    bounds.map(|bound| format!(",le=\"{bound}\"")).collect()
});

struct Metric {
    name: &'static str,
    kind: &'static str,
    help: &'static str,
    /// Returns `None` if the route has no such series.
    write: fn(&RouteStats, &mut Samples<'_>) -> Option<()>,
}

static METRICS: [Metric; 12] = [
    Metric {
        name: "propylon_route_requests_total",
        kind: "counter",
        help: "Requests that have ended, by their status.",
        write: |stats, samples| {
            let statuses = &stats.requests.get()?.statuses;
            for (status, count) in statuses.exact() {
                samples.add("", &format!(",code=\"{status}\""), count);
            }
            for (class, count) in statuses.others.counts() {
                samples.add("", &format!(",code=\"{class}\""), count);
            }
            Some(())
        },
    },
    Metric {
        name: "propylon_route_grpc_requests_total",
        kind: "counter",
        help: "gRPC calls that have ended, by their gRPC status.",
        write: |stats, samples| {
            let counts = stats.requests.get()?.grpc_statuses.get()?;
            for (status, count) in GrpcStatus::all().zip(counts.iter()) {
                let count = count.load(Relaxed);
                if count > 0 {
                    samples.add("", &format!(",grpc_status=\"{}\"", status.name()), count);
                }
            }
            Some(())
        },
    },
    Metric {
        name: "propylon_route_request_duration_seconds",
        kind: "histogram",
        help: "From a request's head to the end of its response.",
        write: |stats, samples| samples.histogram(&stats.requests.get()?.duration),
    },
    Metric {
        name: "propylon_route_backend_duration_seconds",
        kind: "histogram",
        help: "From the start of a request's last attempt to the head of the backend's response.",
        write: |stats, samples| samples.histogram(&stats.requests.get()?.backend_duration),
    },
    Metric {
        name: "propylon_route_requests_in_flight",
        kind: "gauge",
        help: "Requests that have been routed, and have not ended.",
        write: |stats, samples| samples.number(&stats.requests.get()?.in_flight),
    },
    Metric {
        name: "propylon_route_received_bytes_total",
        kind: "counter",
        help: "Bytes of bodies, streams and datagrams from clients.",
        write: |stats, samples| samples.number(&stats.received_bytes),
    },
    Metric {
        name: "propylon_route_sent_bytes_total",
        kind: "counter",
        help: "Bytes of bodies, streams and datagrams to clients.",
        write: |stats, samples| samples.number(&stats.sent_bytes),
    },
    Metric {
        name: "propylon_route_connections_total",
        kind: "counter",
        help: "TCP and TLS connections, and UDP sessions, that have begun.",
        write: |stats, samples| samples.number(&stats.streams.get()?.begun),
    },
    Metric {
        name: "propylon_route_connections",
        kind: "gauge",
        help: "TCP and TLS connections, and UDP sessions, that are open.",
        write: |stats, samples| samples.number(&stats.streams.get()?.open),
    },
    Metric {
        name: "propylon_route_connection_failures_total",
        kind: "counter",
        help: "TCP and TLS connections, and UDP sessions, that the proxy refused or cut.",
        write: |stats, samples| samples.number(&stats.streams.get()?.failed),
    },
    Metric {
        name: "propylon_route_received_datagrams_total",
        kind: "counter",
        help: "UDP datagrams from clients.",
        write: |stats, samples| samples.unless_zero(&stats.streams.get()?.received_datagrams),
    },
    Metric {
        name: "propylon_route_sent_datagrams_total",
        kind: "counter",
        help: "UDP datagrams to clients.",
        write: |stats, samples| samples.unless_zero(&stats.streams.get()?.sent_datagrams),
    },
];

/// The counts of a route and a backend, with the labels that all their series have.
pub(crate) struct LabelledStats {
    labels: String,
    stats: Arc<RouteStats>,
}

impl LabelledStats {
    pub fn new(gateway: &str, stats: Arc<RouteStats>) -> Self {
        let labels = format!(
            r#"backend="{}",gateway="{}",route="{}",route_namespace="{}""#,
            escape(stats.backend.as_deref().unwrap_or_default()),
            escape(gateway),
            escape(&stats.route),
            escape(stats.route.split('/').nth(1).unwrap_or_default()),
        );
        Self { labels, stats }
    }
}

fn escape(value: &str) -> String {
    value
        .replace('\\', r"\\")
        .replace('"', r#"\""#)
        .replace('\n', r"\n")
}

/// Returns the pieces of the text. The counts are read as each piece is made.
pub(crate) fn export(all: Vec<LabelledStats>) -> impl Iterator<Item = String> + Send {
    let all: Arc<[LabelledStats]> = all.into();
    METRICS.iter().flat_map(move |metric| {
        let all = all.clone();
        let mut has_heading = false;
        (0..all.len()).step_by(BATCH).filter_map(move |first| {
            let mut text = metric.samples(all.iter().skip(first).take(BATCH));
            if text.is_empty() {
                return None;
            }
            if !has_heading {
                has_heading = true;
                text.insert_str(0, &metric.heading());
            }
            Some(text)
        })
    })
}

impl Metric {
    fn heading(&self) -> String {
        let Self {
            name, kind, help, ..
        } = self;
        format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")
    }

    fn samples<'a>(&self, routes: impl Iterator<Item = &'a LabelledStats>) -> String {
        let mut text = String::new();
        for route in routes {
            let mut samples = Samples {
                text: &mut text,
                name: self.name,
                labels: &route.labels,
            };
            (self.write)(&route.stats, &mut samples);
        }
        text
    }
}

/// Writes one route's samples of one metric.
struct Samples<'a> {
    text: &'a mut String,
    name: &'static str,
    labels: &'a str,
}

impl Samples<'_> {
    fn add(&mut self, suffix: &str, more_labels: &str, value: impl Display) {
        self.text
            .extend([self.name, suffix, "{", self.labels, more_labels, "} "]);
        _ = writeln!(self.text, "{value}");
    }

    #[allow(clippy::unnecessary_wraps, reason = "it ends a Metric's `write`")]
    fn number(&mut self, value: &AtomicU64) -> Option<()> {
        self.add("", "", value.load(Relaxed));
        Some(())
    }

    fn unless_zero(&mut self, value: &AtomicU64) -> Option<()> {
        if value.load(Relaxed) == 0 {
            return None;
        }
        self.number(value)
    }

    fn histogram(&mut self, histogram: &Histogram) -> Option<()> {
        let counts = histogram.counts();
        if counts.iter().all(|count| *count == 0) {
            return None;
        }
        let mut total = 0;
        for (label, count) in BUCKET_LABELS.iter().zip(counts) {
            total += count;
            self.add("_bucket", label, total);
        }
        self.add("_sum", "", histogram.sum().as_secs_f64());
        self.add("_count", "", total);
        Some(())
    }
}
