//! Why a client's connection has ended, for the debug log.

use crate::error::{Failure, StreamError};
use crate::net::proxy_protocol::ProxyHeaderError;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum CloseReason {
    #[error("the client closed it")]
    ByClient,
    #[error("the client was silent for too long")]
    TimedOut,
    #[error("its port is closing")]
    PortClosing,
    #[error("it was idle, and other clients needed the room")]
    Evicted,
    #[error("it was shed, because the proxy is short of memory or descriptors")]
    Shed,
    #[error("its port has no listener")]
    NoListener,
    #[error("its port has as many connections as its policy allows")]
    PortLimit,
    #[error("its client has as many connections as the policy allows")]
    ClientLimit,
    #[error("the request or its response does not allow keep-alive")]
    NoKeepAlive,
    #[error("a response could not be finished")]
    Aborted,
    #[error("the client cancelled too many streams")]
    CancelFlood,
    #[error("both sides ended the stream")]
    StreamEnded,
    #[error("its TLS handshake failed: {0}")]
    Tls(&'static str),
    #[error("it broke the rules of QUIC or HTTP/3")]
    Protocol,
    #[error("it failed with {0}")]
    Failed(Failure),
    #[error(transparent)]
    ProxyHeader(#[from] ProxyHeaderError),
    #[error(transparent)]
    Stream(#[from] StreamError),
}
