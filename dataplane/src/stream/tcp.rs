//! Relays a TCP connection, or a TLS one that is passed through or terminated.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use propylon_ir::Protocol;
use tokio::time::Instant;

use super::flow::Flow;
use crate::config::{Listener, Rule};
use crate::connection::Connection;
use crate::gateway::Lease;
use crate::http::Failure;
use crate::limits;
use crate::timer::Timer;
use crate::upstream::{self, Backend, InFlight};
use crate::wire::Wire;

pub(crate) async fn serve(client: Wire, listener: Arc<Listener>, name: &str, connection: &Connection) {
    let (rule, terminated) =
        (super::rule(&listener, name).cloned(), listener.protocol == Protocol::TlsTerminate);
    // It holds every route of its snapshot, which a long stream must not keep alive.
    drop(listener);
    if let Err(failure) = relay(client, rule.as_deref(), terminated, name, connection).await {
        super::report(&connection.port, connection.client, rule.as_ref(), failure);
    }
}

async fn relay(
    client: Wire,
    rule: Option<&Rule>,
    terminated: bool,
    host: &str,
    connection: &Connection,
) -> Result<(), Failure> {
    let choice = rule.ok_or(Failure::NoRoute)?.choose().ok_or(Failure::InvalidBackend)?;
    let (backend, _in_flight) =
        connect(choice.backend.as_ref().ok_or(Failure::InvalidBackend)?, terminated).await?;
    let port = &connection.port;
    let mut lost = pin!(
        Lease { gateway: &port.gateway, port: port.number, udp: false, host, grant: choice.needs.as_deref() }
            .lost()
    );
    let pipes = &port.workers.pipes;
    let (mut up, mut down) = (Flow::new(&client, &backend, pipes), Flow::new(&backend, &client, pipes));
    let (mut timer, mut active) = (Timer::default(), Instant::now());
    let outcome = poll_fn(|cx| {
        match (up.poll(cx), down.poll(cx)) {
            (Poll::Ready(Ok(())), Poll::Ready(Ok(()))) => return Poll::Ready(Ok(true)),
            (Poll::Ready(Err(_)), _) | (_, Poll::Ready(Err(_))) => return Poll::Ready(Ok(false)),
            _ => {}
        }
        if up.take_moved() | down.take_moved() {
            active = Instant::now();
        }
        if timer.poll_until(cx, active + limits::TCP_IDLE_TIMEOUT).is_ready() {
            return Poll::Ready(Err(Failure::Idle));
        }
        lost.as_mut().poll(cx).map(|()| Err(Failure::Revoked))
    })
    .await;
    if outcome != Ok(true) {
        // Each side gets what was read for it, and then learns that the stream was cut, not ended.
        for wire in [&client, &backend] {
            _ = poll_fn(|cx| Poll::Ready(wire.poll_send(cx))).await;
            wire.abort();
        }
    }
    outcome.map(drop)
}

/// A BackendTLSPolicy applies only where we ended the client's own TLS. Other streams are opaque.
async fn connect(backend: &Backend, terminated: bool) -> Result<(Wire, InFlight), Failure> {
    let members = backend.members().await;
    if terminated && members.closed {
        return Err(Failure::InvalidBackendTls);
    }
    let mut tried = Vec::new();
    while let Some(in_flight) = members.pick(&tried).filter(|_| tried.len() < limits::ENDPOINTS_TRIED) {
        let InFlight(endpoint) = &in_flight;
        match upstream::connect(endpoint.address, members.tls.as_deref().filter(|_| terminated), None).await {
            Ok(wire) => return Ok((wire, in_flight)),
            Err(error) => endpoint.failed_to_connect(&error),
        }
        tried.push(endpoint.address);
    }
    Err(if tried.is_empty() { Failure::NoEndpoints } else { Failure::Unreachable })
}
