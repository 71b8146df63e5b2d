//! Gets a request an answer from its backend, over as many attempts as it may have, and relays it.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::time::Duration;

use http::StatusCode;
use pingora_http::ResponseHeader;
use propylon_ir as ir;
use tokio::time::{Instant, sleep};

use super::retry::{Outcome, Retries};
use super::upload::Upload;
use super::watchdog::Watchdog;
use super::{Client, Failure, headers};
use crate::body::{Broken, Pump, Side};
use crate::fields::Field;
use crate::upstream::{Backend, Call, CallError, InFlight, Members, Outbound, Reuse};

/// More interim responses than this are a backend's fault.
const MAX_INTERIM: u8 = 16;

pub(super) struct Plan<'a> {
    pub backend: &'a Backend,
    /// Headers to send beside those of the client's head.
    pub added: &'a [Field<'a>],
    pub grpc: bool,
    pub upgrade: bool,
    pub expects_continue: bool,
    pub retry: Option<&'a ir::Retry>,
    pub attempt_timeout: Option<Duration>,
}

pub(super) struct Forward<'a, C> {
    client: &'a mut C,
    plan: Plan<'a>,
    upload: Upload,
    watchdog: Watchdog<'a>,
    pub retries: Retries<'a>,
    /// For the log: the last endpoint, and what went wrong in connecting to it.
    pub endpoint: Option<SocketAddr>,
    pub cause: Option<std::io::Error>,
}

/// A final head, and the call that its body is still to come from.
pub(super) struct Answer {
    heard: Heard,
    call: Call,
    in_flight: InFlight,
}

struct Heard {
    status: StatusCode,
    has_body: bool,
    /// What the client gets in place of the call's own head, if that needed a change.
    edited: Option<Box<ResponseHeader>>,
}

impl Heard {
    fn new(head: &ResponseHeader, has_body: bool) -> Result<Self, Broken> {
        let edited =
            (!headers::is_plain_response(head)?).then(|| headers::mended_response(head)).transpose()?;
        Ok(Self { status: head.status, has_body, edited: edited.map(Box::new) })
    }

    fn head<'a>(&'a self, call: &'a Call) -> Result<&'a ResponseHeader, Broken> {
        self.edited.as_deref().map_or_else(|| call.head(), Ok)
    }
}

impl Answer {
    pub fn status(&self) -> u16 {
        self.heard.status.as_u16()
    }

    pub fn head_mut(&mut self) -> Result<&mut ResponseHeader, Broken> {
        let head = match self.heard.edited.take() {
            Some(edited) => edited,
            None => Box::new(headers::mended_response(self.call.head()?)?),
        };
        Ok(self.heard.edited.insert(head))
    }
}

/// A failed attempt.
struct Setback {
    failure: Failure,
    /// `None` if nothing would be gained by another.
    outcome: Option<Outcome>,
    /// The endpoint itself is at fault, and not one old connection to it.
    refused: bool,
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self {
            failure,
            outcome: (failure == Failure::BackendTimeout).then_some(Outcome::TimedOut),
            refused: false,
        }
    }
}

impl<'a, C: Client> Forward<'a, C> {
    pub fn new(client: &'a mut C, plan: Plan<'a>, upload: Upload, watchdog: Watchdog<'a>) -> Self {
        let retries = Retries::new(plan.retry, client.head().method.is_idempotent());
        Self { client, plan, upload, watchdog, retries, endpoint: None, cause: None }
    }

    pub async fn answer(&mut self) -> Result<Answer, Failure> {
        let backend = self.plan.backend;
        backend.budget.count_request();
        let (mut tried, mut refusing) = (Vec::new(), Vec::new());
        let mut last = Failure::NoEndpoints;
        loop {
            let members = self.watchdog.guard(backend.members()).await?;
            if members.closed {
                return Err(Failure::InvalidBackendTls);
            }
            let in_flight = members.pick(&tried).or_else(|| members.pick(&refusing)).ok_or(last)?;
            let address = in_flight.0.address;
            let result = self.attempt(&members, in_flight).await;
            let outcome = result
                .as_ref()
                .map_or_else(|setback| setback.outcome, |answer| Some(Outcome::Status(answer.status())));
            let outcome = outcome.filter(|_| self.upload.can_rewind());
            let Some(pause) = outcome
                .and_then(|outcome| self.retries.after(outcome, || backend.budget.try_retry(Instant::now())))
            else {
                return result.map_err(|setback| setback.failure);
            };
            tried.extend((!tried.contains(&address)).then_some(address));
            if let Some(setback) = result.err() {
                last = setback.failure;
                refusing.extend((setback.refused && !self.retries.may_repeat_endpoint()).then_some(address));
            }
            self.upload.rewind();
            self.watchdog.set_attempt_timeout(None);
            if !pause.is_zero() {
                let mut pause = Box::pin(sleep(pause));
                poll_fn(|cx| {
                    if pause.as_mut().poll(cx).is_ready() {
                        Poll::Ready(Ok(()))
                    } else {
                        self.poll_interruption(cx).map(Err)
                    }
                })
                .await?;
            }
        }
    }

    async fn attempt(&mut self, members: &Members, in_flight: InFlight) -> Result<Answer, Setback> {
        let InFlight(endpoint) = &in_flight;
        (self.endpoint, self.cause) = (Some(endpoint.address), None);
        self.watchdog.set_attempt_timeout(self.plan.attempt_timeout);
        let head = self.client.head();
        let reuse = match self.retries.made() {
            // A backend that has closed one idle connection may be closing them all.
            1.. => Reuse::Never,
            0 if head.method.is_idempotent() => Reuse::Any,
            0 => Reuse::Checked,
        };
        let http2 = (members.http2 || self.plan.grpc) && !self.plan.upgrade;
        let request = Outbound { head, added: self.plan.added, has_body: self.client.has_body() };
        let start = Call::start(endpoint, members.tls.as_ref(), http2, reuse, request);
        let mut call = match self.watchdog.guard(start).await {
            Ok(Ok(call)) => call,
            Ok(Err(error)) => {
                endpoint.failed_to_connect(&error);
                self.cause = Some(error);
                return Err(Setback {
                    failure: Failure::Unreachable,
                    outcome: Some(Outcome::Unsent),
                    refused: true,
                });
            }
            Err(failure) => return Err(failure.into()),
        };
        if std::mem::take(&mut self.plan.expects_continue) {
            self.send_interim(
                &ResponseHeader::build_no_case(StatusCode::CONTINUE, Some(0))
                    .map_err(|_| Failure::BadResponse)?,
            )?;
        }
        let mut interim = 0;
        match poll_fn(|cx| self.poll_head(cx, &mut call, &mut interim)).await? {
            Ok(heard) => Ok(Answer { heard, call, in_flight }),
            Err(CallError::Malformed) => Err(Failure::BadResponse.into()),
            Err(CallError::Declined) => {
                Err(Setback { failure: Failure::Reset, outcome: Some(Outcome::Unsent), refused: false })
            }
            Err(error) => {
                if !call.reused {
                    endpoint.eject("it closed a new connection without an answer");
                }
                let outcome = if error == CallError::Unsent { Outcome::Unsent } else { Outcome::Unanswered };
                Err(Setback {
                    failure: Failure::Reset,
                    outcome: Some(outcome),
                    refused: !call.reused && error == CallError::Unsent,
                })
            }
        }
    }

    fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        call: &mut Call,
        interim: &mut u8,
    ) -> Poll<Result<Result<Heard, CallError>, Failure>> {
        self.upload.drive(cx, self.client, call)?;
        while let Poll::Ready(polled) = call.poll_head(cx) {
            let hear = |has_body| Heard::new(call.head()?, has_body);
            let heard = polled.and_then(|has_body| hear(has_body).map_err(|Broken| CallError::Malformed));
            let Ok(heard) = heard else { return Poll::Ready(Ok(heard)) };
            let switches = heard.status == StatusCode::SWITCHING_PROTOCOLS;
            *interim += 1;
            if *interim > MAX_INTERIM || (switches && !(self.plan.upgrade && heard.has_body)) {
                return Poll::Ready(Ok(Err(CallError::Malformed)));
            }
            if switches || !heard.status.is_informational() {
                return Poll::Ready(Ok(Ok(heard)));
            }
            if heard.status != StatusCode::CONTINUE {
                self.send_interim(heard.head(call).map_err(|_| Failure::BadResponse)?)?;
            }
        }
        if let Poll::Ready(Err(_)) = self.client.poll_flush(cx) {
            return Poll::Ready(Err(Failure::ClientGone));
        }
        self.poll_interruption(cx).map(Err)
    }

    fn send_interim(&mut self, head: &ResponseHeader) -> Result<(), Failure> {
        self.client.send_head(head, true).map_err(|_| Failure::ClientGone)
    }

    fn poll_interruption(&mut self, cx: &mut Context<'_>) -> Poll<Failure> {
        if self.upload.take_moved() {
            self.watchdog.note_activity();
        }
        // After an upgrade, a client that has closed its half may still be reading.
        if !self.plan.upgrade && self.client.poll_gone(cx).is_ready() {
            return Poll::Ready(Failure::ClientGone);
        }
        self.watchdog.poll(cx)
    }

    /// Sends the response, while the rest of the request flows the other way. On failure the client's
    /// stream is aborted, so that a short body never looks whole.
    pub async fn relay(&mut self, Answer { heard, mut call, in_flight }: Answer) -> Result<(), Failure> {
        self.plan.upgrade = heard.status == StatusCode::SWITCHING_PROTOCOLS;
        if self.plan.upgrade {
            self.upload.reopen();
            self.watchdog.clear_deadlines();
        }
        heard
            .head(&call)
            .and_then(|head| self.client.send_head(head, heard.has_body))
            .map_err(|_| Failure::ClientGone)?;
        let mut download = if heard.has_body { Pump::default() } else { Pump::ended() };
        let mut fresh = true;
        let result = poll_fn(|cx| {
            self.upload.drive(cx, self.client, &mut call).map_err(|_| Failure::ClientGone)?;
            if let Poll::Ready(ended) = download.poll(cx, &mut call, self.client) {
                return Poll::Ready(ended.map_err(|side| {
                    if side == Side::Source { Failure::Reset } else { Failure::ClientGone }
                }));
            }
            if download.take_moved() | std::mem::take(&mut fresh) {
                self.watchdog.note_activity();
            }
            self.poll_interruption(cx).map(Err)
        })
        .await;
        match result {
            Ok(()) if self.upload.is_done() => call.finish(&in_flight.0),
            Ok(()) => {}
            Err(_) => self.client.abort(),
        }
        result
    }
}
