//! What the requests of one client's connection share.

use std::sync::{Arc, OnceLock};

use http::HeaderValue;
use pingora_http::RequestHeader;
use propylon_ir::{GatewayPolicy, Protocol, Scheme};

use super::close_reason::CloseReason;
use super::port::ClientPermit;
use super::{InboundClient, Port};
use crate::config::{Listener, Snapshot};
use crate::error::Failure;
use crate::forward::ConnectionAuths;
use crate::limits::ConnectionLimits;
use crate::message::{DirectPeer, ForwardedHeaders, TrustedHop};
use crate::net::{Addrs, is_in_ranges};
use crate::overload;
use crate::router::Field;
use crate::telemetry::access_record::AccessRecord;
use crate::tls::TlsPeer;
use crate::upstream::SharedPools;

pub(crate) struct Connection {
    pub port: Arc<Port>,
    pub(super) peer: DirectPeer,
    pub(super) limits: ConnectionLimits,
    pub(super) tls: Option<Arc<TlsPeer>>,
    /// The client has asked for TLS as PostgreSQL's clients do.
    pub(super) is_postgres: bool,
    /// The connections to backends whose PROXY header names this client.
    pub(super) client_pools: OnceLock<Arc<SharedPools>>,
    pub(super) backend_logins: ConnectionAuths,
    /// This is set under `limits.connectionsPerClient`.
    pub(super) client_permit: Option<ClientPermit>,
    /// It is an east-west gateway's, or a sidecar's in either direction.
    pub(super) is_transparent: bool,
    /// A request that comes over HTTP/2 goes on over HTTP/2.
    pub(super) keeps_http2: bool,
    /// This is set for a connection that comes into a meshed pod or an east-west gateway.
    pub(super) inbound: Option<Box<InboundClient>>,
}

impl Connection {
    pub fn new(port: Arc<Port>, addrs: Addrs, policy: &GatewayPolicy) -> Self {
        Self {
            peer: DirectPeer::new(addrs, port.number),
            port,
            limits: ConnectionLimits::new(policy),
            tls: None,
            is_postgres: false,
            client_pools: OnceLock::new(),
            backend_logins: ConnectionAuths::default(),
            client_permit: None,
            is_transparent: policy.is_transparent,
            keeps_http2: policy.is_transparent,
            inbound: None,
        }
    }

    pub(super) fn addrs(&self) -> Addrs {
        self.peer.info.addrs
    }

    /// Returns the name by which a request for this authority is routed.
    #[inline]
    pub(super) fn routing_name<'a>(&'a self, authority: &'a str) -> &'a str {
        match self.inbound.as_deref() {
            Some(InboundClient::OfEastWest(server_name)) => server_name,
            _ => authority,
        }
    }

    /// Counts it against its client, if a policy limits that.
    pub(super) fn limit_client(&mut self, policy: &GatewayPolicy) -> Result<(), CloseReason> {
        let Some(max) = policy.connections_per_client else {
            return Ok(());
        };
        let client = self.addrs().client.ip();
        // A trusted proxy's connections carry many clients.
        if is_in_ranges(
            client,
            policy.trusted_proxies.as_deref().unwrap_or_default(),
        ) {
            return Ok(());
        }
        self.client_permit = self.port.admit_client(client, max);
        if self.client_permit.is_none() {
            let metrics = &self.port.gateway.metrics;
            metrics.count_failure(Failure::TooManyConnections);
            return Err(CloseReason::ClientLimit);
        }
        Ok(())
    }

    /// Returns the UDP port at which a client of this listener can use HTTP/3, if it can.
    #[inline]
    pub(super) fn http3_port(
        &self,
        listener: &Listener,
        snapshot: &Snapshot,
        authority: &HeaderValue,
    ) -> Option<u16> {
        if !self.port.serves_quic() || !listener.tls.as_ref()?.can_serve_quic() {
            return None;
        }
        let advertised = snapshot.port_policy(self.port.number).advertised_port;
        // Only the client knows which port a load balancer or a node shows it.
        let requested = || authority.to_str().ok()?.rsplit_once(':')?.1.parse().ok();
        let port = advertised.or_else(requested);
        Some(port.unwrap_or(Scheme::Https.default_port()))
    }

    pub fn set_tls(&mut self, peer: TlsPeer) {
        self.peer.info.scheme = Scheme::Https;
        self.tls = Some(Arc::new(peer));
    }

    /// Returns whether a request for this host may use a listener. Over TLS, that must be the
    /// listener that the handshake chose, and it must still admit the client's certificate. A client
    /// without SNI has chosen none.
    #[inline]
    pub(super) fn may_use(
        &self,
        listener: &Arc<Listener>,
        host: &str,
        snapshot: &Snapshot,
    ) -> bool {
        let Some(peer) = &self.tls else {
            // A Service's port becomes opaque with the loss of its last route, and the connections
            // that are open then go on as HTTP.
            return listener.protocol == Protocol::Http || self.is_transparent;
        };
        let is_chosen_by_sni = peer.server_name == host
            || snapshot
                .listener(self.port.number, false, &peer.server_name)
                .is_some_and(|chosen| Arc::ptr_eq(chosen, listener));
        listener.protocol == Protocol::Https
            && listener.tls.as_ref().map_or(is_chosen_by_sni, |tls| {
                (is_chosen_by_sni
                    || (peer.server_name.is_empty() && tls.accepts_handshake_of(peer)))
                    && tls.admits(peer)
            })
    }

    /// Returns what the client says of a request's origin, if the client is a trusted proxy.
    #[inline]
    pub(super) fn trusted_hop(
        &self,
        head: &RequestHeader,
        policy: &GatewayPolicy,
    ) -> Option<Box<TrustedHop>> {
        let trusted = policy.trusted_proxies.as_deref()?;
        TrustedHop::read(&self.peer, &head.headers, trusted).map(Box::new)
    }

    /// A sidecar adds no forwarding headers.
    #[inline]
    pub(super) fn added_headers<'a>(&self, ours: &'a ForwardedHeaders<'a>) -> &'a [Field<'a>] {
        if self.is_transparent {
            &[]
        } else {
            ours.fields()
        }
    }

    /// Returns the start of a line of the access log.
    pub(super) fn access_record<'a>(&self) -> AccessRecord<'a> {
        AccessRecord {
            client: Some(self.addrs().client.ip()),
            scheme: self.peer.info.scheme.as_str(),
            port: self.port.number,
            ..AccessRecord::default()
        }
    }

    pub(super) fn log_close(&self, cause: CloseReason) {
        tracing::debug!(
            gateway = &*self.port.gateway.name,
            port = self.port.number,
            client = %self.addrs().client,
            %cause,
            "closed a client's connection",
        );
    }
}

impl Drop for Connection {
    /// A connection that is shed is dropped wherever its task stands.
    fn drop(&mut self) {
        if overload::is_shed() {
            self.port
                .gateway
                .metrics
                .count_failure(Failure::ProxyOverloaded);
            self.log_close(CloseReason::Shed);
        }
    }
}
