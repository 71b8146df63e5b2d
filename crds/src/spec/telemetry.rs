//! XTelemetryPolicy.

use serde::Deserialize;

use super::{BackendRef, Fraction, Header, TargetRef};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct XTelemetryPolicySpec {
    pub target_refs: Vec<TargetRef>,
    pub tracing: TracingConfig,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TracingConfig {
    pub mode: Option<String>,
    pub provider: Option<TracingProvider>,
    pub sampling_rate: Option<Fraction>,
    pub parent_based_sampling: ParentBasedSampling,
    pub service_name: Option<String>,
    pub span_name: Option<String>,
    pub attributes: Vec<SpanAttribute>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TracingProvider {
    pub backend_ref: BackendRef,
    pub headers: Vec<Header>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ParentBasedSampling {
    pub mode: Option<String>,
    pub sampling_rate: Option<Fraction>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SpanAttribute {
    pub name: String,
    pub source_type: String,
    pub header_name: Option<String>,
    pub literal_value: Option<String>,
    pub attribute_key: Option<String>,
}
