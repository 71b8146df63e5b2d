//! The order in which policies, and the filters that call a service, have their say. The manual's
//! reference on policies tells users the same.

use std::ops::ControlFlow::{Break, Continue};

use super::{Environment, RequestContext, RoutedRequest};
use crate::config::Listener;
use crate::error::Failure;
use crate::filter::{FilterChain, Phase, PolicyChain, RouteNames, Stage};
use crate::message::{Flow, OrReply};

pub(super) async fn before_routing(
    mut chain: FilterChain<'_>,
    listener: &Listener,
    policies: &PolicyChain,
    environment: &impl Environment,
) -> Flow {
    let chain = &mut chain;
    policies.remove_identities(0, chain.head_mut());
    for auth in listener.external_auths.iter() {
        auth.remove_identities(chain.head_mut());
    }
    for auth in listener.external_auths.iter() {
        environment.call_out(auth.check(chain)).await?;
    }
    environment
        .call_out(policies.start_extensions(Phase::BeforeRouting, chain, RouteNames::default()))
        .await
}

/// The first few of the policies are `inherited` from the listener.
pub(super) async fn after_routing(
    mut chain: FilterChain<'_>,
    routed: Option<&mut RoutedRequest<'_>>,
    policies: &PolicyChain,
    inherited: usize,
    request: &RequestContext<'_>,
    environment: &impl Environment,
) -> Flow {
    let chain = &mut chain;
    let client = chain.state.peer.addrs.client.ip();
    let global_limits = &request.connection.port.gateway.global_limits;

    policies.remove_identities(inherited, chain.head_mut());
    if let Some(routed) = &routed {
        routed.remove_identities(chain.head_mut());
    }
    if environment.knows_client() {
        policies.check_address(chain.head(), client).or_reply()?;
    }
    policies.check_connection(chain, request.host).or_reply()?;
    environment
        .call_out(policies.limit_rate(global_limits, chain.head(), client, None))
        .await?;
    environment
        .call_out(async { policies.limit_concurrency(chain, client) })
        .await?;
    // A browser sends no credentials with a preflight.
    if let Some(routed) = &routed {
        routed.answer_preflight(chain)?;
    }

    let mut claims = Vec::new();
    environment
        .call_out(policies.authenticate(chain, &mut claims))
        .await?;
    policies.remove_credentials(chain.head_mut()).or_reply()?;
    if let Some(headers) = &mut chain.state.policy_headers {
        let head = chain.client.head_mut();
        headers.fix_variables(head, &claims);
        headers
            .edit_request(Stage::BeforeFilters, head)
            .or_reply()?;
    }
    let Some(routed) = routed else {
        return Break(Failure::NoRoute.into());
    };
    while let Some(auth) = routed.apply_filters_until_auth(chain, environment.sends_mirrors())? {
        environment.call_out(auth.check(chain)).await?;
    }
    environment
        .call_out(policies.limit_rate(global_limits, chain.head(), client, Some(&claims)))
        .await?;
    environment
        .call_out(policies.ask_rate_limit_service(chain))
        .await?;

    policies.limit_body(chain).or_reply()?;
    environment.call_out(policies.inject_faults()).await?;
    policies.compress(chain);
    environment
        .call_out(policies.start_extensions(Phase::AfterRouting, chain, routed.names()))
        .await?;
    policies.respond()?;
    policies.redirect(chain.head())?;
    if routed.prepare_for_picker(chain, environment.sends_mirrors())? {
        environment
            .call_out(Box::pin(
                routed.pick_endpoints(chain, environment.started()),
            ))
            .await?;
    }
    Continue(())
}
