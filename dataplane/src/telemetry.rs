//! What the proxy reports about itself and its traffic. None of it makes a request wait.

pub(crate) mod access_log;
pub(crate) mod access_record;
mod family;
mod grpc_status;
mod json_line;
mod log_limit;
mod log_writer;
pub(crate) mod mesh;
mod metrics;
pub(crate) mod route_metrics;
mod route_stats;
pub(crate) mod tap;

pub(crate) use family::Family;
pub(crate) use grpc_status::GrpcStatus;
pub(crate) use log_limit::{may_log, warn_or_debug};
pub use log_writer::LogWriter;
pub(crate) use metrics::{Metrics, ResponseCounts};
pub(crate) use route_stats::{ActiveRequest, ActiveStream, RequestOutcome, RouteStats};
