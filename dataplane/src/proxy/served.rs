//! One Gateway's config, and its ports.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{io, mem};

use propylon_ir::Name;

use super::drain::DrainingPorts;
use crate::config::{Builder, Gateway};
use crate::net::ListenAddress;
use crate::server::{BoundPort, Workers, listen};
use crate::upstream::Registry;

pub(super) struct ServedGateway {
    pub config: Builder,
    ports: BTreeMap<ListenAddress, io::Result<BoundPort>>,
}

impl ServedGateway {
    pub fn new(name: &Name, registry: &Arc<Registry>) -> Self {
        let gateway = Arc::new(Gateway::new(name.clone()));
        Self {
            config: Builder::new(gateway, registry.clone()),
            ports: BTreeMap::new(),
        }
    }

    /// Closes the ports that it no longer wants, and binds those that it lacks.
    pub fn bind_ports(&mut self, workers: &Arc<Workers>) {
        let wanted = self.config.addresses();
        self.ports.retain(|address, _| wanted.contains(address));
        self.close_unwanted_quic_ports();
        let gateway = self.config.gateway();
        for address in wanted {
            let is_first_try = match self.ports.get(&address) {
                Some(Ok(_)) => continue,
                Some(Err(_)) => false,
                None => true,
            };
            let bound = listen(address, gateway, workers);
            log_binding(gateway, address, &bound, is_first_try);
            self.ports.insert(address, bound);
        }
        self.bind_quic_ports();
    }

    fn bind_quic_ports(&mut self) {
        let gateway = self.config.gateway();
        let snapshot = gateway.snapshot.load();
        for (address, bound) in &mut self.ports {
            let Ok(bound) = bound else {
                continue;
            };
            let socket = address.socket;
            if address.udp || snapshot.port_policy(socket.port()).http3 != Some(true) {
                continue;
            }
            let is_first_try = match &bound.quic {
                Some(Ok(_)) => continue,
                Some(Err(_)) => false,
                None => true,
            };
            let address = ListenAddress { socket, udp: true };
            log_binding(
                gateway,
                address,
                bound.listen_for_quic(socket),
                is_first_try,
            );
        }
    }

    /// This comes before any port is bound, since a UDP listener may be taking the place of one.
    fn close_unwanted_quic_ports(&mut self) {
        let snapshot = self.config.gateway().snapshot.load();
        for (address, bound) in &mut self.ports {
            if let Ok(bound) = bound
                && snapshot.port_policy(address.socket.port()).http3 != Some(true)
            {
                bound.quic = None;
            }
        }
    }

    /// Moves what a drain still needs of its ports to `draining`, and closes the rest.
    pub fn close_ports(&mut self, draining: &mut DrainingPorts) {
        for (address, bound) in mem::take(&mut self.ports) {
            match bound {
                Ok(bound) if address.udp && !bound.is_shared() => draining.udp.push(bound),
                Ok(bound) => draining.quic.extend(bound.close()),
                Err(_) => {}
            }
        }
    }

    /// Returns its ports that cannot be bound, each with the cause.
    pub fn faults(&self) -> Vec<String> {
        let mut faults = Vec::new();
        for (address, bound) in &self.ports {
            match bound.as_ref().map(|bound| &bound.quic) {
                Err(error) => faults.push(describe(*address, error)),
                Ok(Some(Err(error))) => {
                    let address = ListenAddress {
                        udp: true,
                        ..*address
                    };
                    faults.push(describe(address, error));
                }
                Ok(_) => {}
            }
        }
        faults
    }
}

fn log_binding<T>(
    gateway: &Gateway,
    address: ListenAddress,
    bound: &io::Result<T>,
    is_first_try: bool,
) {
    let gateway = &*gateway.name;
    match bound {
        Ok(_) => tracing::info!(gateway, %address, "listening"),
        Err(error) if is_first_try => {
            let fault = describe(address, error);
            tracing::error!(gateway, "{fault}; trying again until it works");
        }
        Err(_) => {}
    }
}

fn describe(address: ListenAddress, error: &io::Error) -> String {
    format!("cannot listen on {address}: {error}")
}
