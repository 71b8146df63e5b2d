//! Objects in; config and status out. No I/O, no clock.
//!
//! ```text
//!            ┌▶ Conflicts ─▶ Listeners ─────────────▶ ParentStatus ◀─ Overlaps
//! Parent ────┤       └─────▶ Workload                  ▲      ▲
//!            └─────▶ Route ────────────────────────────┘   Settings
//!                     ├──▶ Grants
//! XBackend ─▶ Policy ─┴──▶ PolicyConfig ─▶ Backend, PolicyStatus, XBackendStatus
//! ```
//!
//! Each name is a [task](engine::task::Task): a pure function that reads objects, and earlier tasks'
//! results, through a reader that records every read. When an object changes, the [`Translator`] runs
//! again exactly the tasks that read it.
//!
//! An [`ingress`] is lowered to Gateway API's objects and ours, which then enter above like any other.

mod backend;
mod class;
pub mod draft;
mod engine;
mod environment;
mod external_auth;
mod fault;
mod gateway;
mod grant;
pub mod hostname;
pub mod ingress;
mod namespaces;
mod pem;
mod policy;
mod route;
mod session;
pub mod status;
pub mod workload;

pub use engine::{Changes, Translator};
pub use environment::{Environment, Installed, Proxies};
pub use policy::targets;
