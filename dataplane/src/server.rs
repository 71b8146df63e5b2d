//! Ports, clients' connections, and the way of each request and stream.
//!
//! ```text
//! accept ─▶ handshake ─┬▶ h1 or h2 ─▶ live ─▶ pipeline ─▶ forward
//!    │                 └▶ tcp
//!    ├────▶ quic ───────▶ h3 ───────▶ live
//!    └─────────────────▶ udp
//! ```
//!
//! A sidecar accepts its connections here too. It finds out where each was going, and then hands it
//! back through `captured`. An east-west gateway's connections go to `east_west` in place of
//! `handshake`.

mod accept;
mod affinity;
mod cancel_rate;
pub(crate) mod captured;
mod close_reason;
mod connection;
mod east_west;
mod environment;
mod error_page;
mod h1;
mod h2;
mod h3;
mod handshake;
mod idle;
mod inbound_client;
pub(crate) mod l4;
mod live;
pub(crate) mod pipeline;
mod policy_phases;
mod port;
mod postgres;
mod quic;
mod quic_connections;
mod quic_drain;
mod relay;
mod report;
mod request_context;
mod response_hook;
mod routed;
mod routing;
mod stream_info;
mod tcp;
#[cfg(test)]
mod timeout_tests;
mod udp;
mod workers;

pub(crate) use accept::{BoundPort, listen, listen_with};
pub(crate) use connection::Connection;
pub(crate) use environment::Environment;
pub(crate) use inbound_client::InboundClient;
pub(crate) use port::Port;
pub(crate) use quic_drain::{DrainingQuicPort, drain_quic};
pub(crate) use request_context::RequestContext;
pub(crate) use response_hook::HookedClient;
pub(crate) use routed::RoutedRequest;
pub(crate) use stream_info::{StreamInfo, UpstreamInfo};
pub(crate) use workers::Workers;
