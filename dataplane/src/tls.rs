//! TLS toward clients and toward backends.

mod certificate_request;
mod client;
mod client_certificate;
mod client_verifier;
mod failure;
pub(crate) mod fleet;
mod hello;
mod id;
pub(crate) mod mesh;
mod peer;
mod quic;
mod resolver;
mod server;
mod server_verifier;
mod verify;

pub(crate) use client::TlsClient;
pub(crate) use client_verifier::ClientVerifier;
pub(crate) use failure::handshake_failure_cause;
pub(crate) use hello::read_hello;
pub(crate) use peer::{TlsPeer, VerifiedByPolicy};
pub(crate) use quic::{QuicTls, quic_failure_cause};
pub(crate) use resolver::IngressCertificates;
pub(crate) use server::TlsServer;
