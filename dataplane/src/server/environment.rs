//! The pipeline's one seam. Everything that depends on a service, a credential, earlier requests or
//! chance goes through it, so a dry run can replace all that and run the rest.

use tokio::time::Instant;

use super::stream_info::RouteChoice;
use super::{HookedClient, RequestContext, RoutedRequest, UpstreamInfo};
use crate::config::Rule;
use crate::filter::PolicyChain;
use crate::message::{Downstream, Flow};
use crate::router::MatchBudget;
use crate::telemetry::ActiveRequest;

pub(crate) trait Environment: Send + Sync {
    /// Returns the index of the backend of a rule that is to get the request.
    fn draw(&self, rule: &Rule) -> usize;

    /// Counts a request that has been routed, if it is a real one.
    fn count(&self, _route: &RouteChoice) -> Option<ActiveRequest> {
        None
    }

    /// Returns when the request began.
    fn started(&self) -> Instant {
        Instant::now()
    }

    /// Returns whether the client's address is real, so that address lists can judge it.
    fn knows_client(&self) -> bool;

    /// Returns how much matching may be done before the request is routed on another thread.
    fn match_budget(&self) -> MatchBudget;

    /// Returns whether the filter RequestMirror sends copies.
    fn sends_mirrors(&self) -> bool;

    /// Runs a step that calls a service, checks a credential, counts requests or draws by chance.
    fn call_out(
        &self,
        step: impl Future<Output = Flow> + Send,
    ) -> impl Future<Output = Flow> + Send;

    /// Sends the request to its backend, and the response to the client.
    async fn forward(
        &mut self,
        client: &mut HookedClient<'_, impl Downstream>,
        request: &mut RequestContext<'_>,
        routed: &mut RoutedRequest<'_>,
        policies: &PolicyChain,
        info: &mut UpstreamInfo,
    ) -> Flow;
}
