//! End-to-end tests that need no cluster: manifests go into `propylon run`, and real traffic
//! through it.
//!
//! Every proxy and backend has a loopback address of its own, so tests run side by side. They wait
//! on conditions and never assert on speed. They need Linux, for those addresses and for `/proc`.

#![allow(
    clippy::unwrap_used,
    clippy::indexing_slicing,
    reason = "a panic is how a test fails"
)]

mod harness;

mod access;
mod access_log;
mod access_rules;
mod admin;
mod agreement;
mod algorithms;
mod annotation_client_certificates;
mod annotation_policies;
mod annotation_severities;
mod annotations;
mod backend_connections;
mod backend_tls;
mod balancing;
mod beside_envoy;
mod certificate_policies;
mod certificates;
mod changes;
mod check;
mod check_migration;
mod check_repository;
mod client_address;
mod client_certificates;
mod compression;
mod contour;
mod convert;
mod convert_nginx_settings;
mod convert_without_loss;
mod cookie_domain;
mod credentials;
mod datagram_drain;
mod debug_log;
mod default_certificate;
mod diff;
mod error_pages;
mod examples;
mod expectations;
mod explain;
mod extension_modes;
mod extensions;
mod external_auth;
mod files;
mod filters;
mod firewall;
mod framing;
mod frontend;
mod graph;
mod grpc;
mod grpc_web;
mod header_policies;
mod health;
mod hostile_backends;
mod hostile_clients;
mod hostile_http3;
mod http3;
mod http3_clients;
mod inference_pools;
mod ingress;
mod ingress_auth;
mod ingress_policies;
mod isolation;
mod jwt;
mod like_nginx;
mod listeners;
mod locality;
mod log_service;
mod messages;
mod mistakes;
mod original_paths;
mod postgres;
mod protection;
mod random_mistakes;
mod rate_limit_service;
mod rate_limit_stores;
mod rate_limits;
mod real_clients;
mod reported_load;
mod retries;
mod route_forwarding;
mod route_metrics;
mod route_policy;
mod routing;
mod sessions;
mod smuggling;
mod snippets;
mod snippets_beside_nginx;
mod streams;
mod tap;
mod tls_listeners;
mod traces;
mod troubles;
mod websocket_http2;
mod xbackend;
