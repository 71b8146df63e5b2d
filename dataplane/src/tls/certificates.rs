//! The choice of a certificate for a ClientHello.

use std::sync::Arc;

use arc_swap::ArcSwap;
use propylon_ir::{self as ir, Name};
use rustls::pki_types::ServerName;
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::router;

/// Those of a Gateway's Ingresses, by host. They change without its listeners.
pub(crate) type Lent = Arc<ArcSwap<imbl::HashMap<Name, Arc<CertifiedKey>>>>;

#[derive(Debug)]
pub(super) struct Certificates {
    own: Vec<Arc<CertifiedKey>>,
    lent: Option<Lent>,
}

impl Certificates {
    pub fn new(spec: &ir::Listener, lent: &Lent) -> Result<Self, String> {
        let own = spec.certificates.iter().map(|each| each.load().map(Arc::new)).collect::<Result<_, _>>()?;
        Ok(Self { own, lent: spec.borrows.then(|| lent.clone()) })
    }

    pub fn has_any_for(&self, host: &str) -> bool {
        !self.own.is_empty() || self.lent_to(host).or_else(|| self.lent_to("*")).is_some()
    }

    fn lent_to(&self, host: &str) -> Option<Arc<CertifiedKey>> {
        let all = self.lent.as_ref()?.load();
        all.get(host).or_else(|| all.get(&*format!("*.{}", host.split_once('.')?.1))).cloned()
    }
}

impl ResolvesServerCert for Certificates {
    /// The first of its own that the client can use and that covers its SNI, or else the one that is lent for
    /// that, or else the first that the client can use.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        if let ([only], None) = (&self.own[..], &self.lent) {
            return Some(only.clone());
        }
        let name = hello.server_name().and_then(|name| ServerName::try_from(name).ok());
        let covers = |key: &&Arc<CertifiedKey>| {
            let leaf = key.end_entity_cert().and_then(ParsedCertificate::try_from).ok();
            leaf.zip(name.as_ref())
                .is_some_and(|(leaf, name)| rustls::client::verify_server_name(&leaf, name).is_ok())
        };
        let mut usable =
            self.own.iter().filter(|key| key.key.choose_scheme(hello.signature_schemes()).is_some());
        let lent = || self.lent_to(&router::host(hello.server_name()?));
        usable
            .clone()
            .find(covers)
            .cloned()
            .or_else(lent)
            .or_else(|| usable.next().cloned())
            .or_else(|| self.lent_to("*"))
    }
}
