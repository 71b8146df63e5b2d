//! Everything that touches traffic.
//!
//! [`Proxy`] takes updates, and compiles each Gateway's config into an immutable snapshot that it
//! swaps in whole. Each worker is a thread with a runtime of its own, and a connection stays on one
//! worker. An HTTP request goes through the phases in `server/pipeline.rs`, which is the best place
//! to start reading.
//!
//! The modules are layers. Each may use only those above it in this list, and no two files use each
//! other.
//!
//! ```text
//! limits        every default limit and timeout
//! error         reason codes, and the errors of streams and of config
//! weighted      a sequence that divides traffic by weight
//! token_bucket  the arithmetic of rate limits
//! telemetry     counters, the access log, the tap and the log writer
//! overload      the process's budgets of memory, descriptors and time
//! net           sockets, splice, the PROXY protocol and timers
//! router        host and path matching, and normalisation
//! tls           TLS toward clients and toward backends
//! message       HTTP heads and bodies, the Downstream trait and local replies
//! http2         what clients' and backends' HTTP/2 connections share
//! http3         HTTP/3's frames, on QUIC streams
//! upstream      backends, endpoints, balancing, health and connection pools
//! events        lasting faults in traffic, reported to the owners of routes
//! forward       attempts, retries, deadlines and subrequests
//! filter        a rule's filters, and the policies
//! config        the compiled snapshot and its builder
//! server        ports, connections, the request pipeline, TCP and UDP
//! proxy         the public handle: apply, drain, metrics and reports of traffic
//! capture       the rules that send a pod's connections to its sidecar, and the node agent
//! sidecar       the mesh's handle: a pod's outbound and inbound connections, and its probes
//! client        the proxy's end of the streams from the controller
//! dry_run       what a config would do with a request, for `inspect`
//! ```

// The compiler proves a snapshot `Send` through its tables, rules, backends and pools.
#![recursion_limit = "256"]

pub mod capture;
pub mod client;
mod config;
pub mod dry_run;
mod error;
mod events;
mod filter;
mod forward;
mod http2;
mod http3;
pub mod limits;
mod message;
mod net;
mod overload;
mod proxy;
pub mod router;
mod server;
mod sidecar;
mod telemetry;
mod tls;
mod token_bucket;
mod upstream;
mod weighted;

pub use error::BuildError;
pub use filter::may_have_method;
pub use net::{PortSharing, bind_tcp};
pub use proxy::{DrainTimes, Proxy};
pub use sidecar::Sidecar;
pub use telemetry::LogWriter;
pub use telemetry::tap::tap;
pub use upstream::{orca, run_app_probe};
