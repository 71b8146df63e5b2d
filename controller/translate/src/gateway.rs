//! GatewayClasses, Gateways and ListenerSets. The last two are *parents*: they own listeners, and
//! routes attach to them.

pub(crate) mod addresses;
mod alpn;
pub(crate) mod class;
pub(crate) mod conflict;
pub(crate) mod http3;
pub(crate) mod implicit_https;
pub(crate) mod listener;
pub(crate) mod listener_config;
pub(crate) mod listener_filters;
pub(crate) mod listener_tls;
mod member_status;
mod node_addresses;
pub(crate) mod parent;
pub(crate) mod parent_status;
pub(crate) mod provision;
mod rate_limit_store;
pub(crate) mod settings;
