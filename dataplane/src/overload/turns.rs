//! Shares a worker's time.
//!
//! A stream has a little [`Credit`], which an ordinary request never uses up. One that does waits
//! for a turn. A worker gives one turn each time round its event loop, so an ordinary request waits
//! for one turn at most, however many streams are busy. Turns go to connections in rotation, and
//! within one to its streams. Reading an HTTP/2 or HTTP/3 connection takes credit too.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::sync::oneshot;
use tokio::task::{self, yield_now};

use super::resources::CURRENT;

/// Credit is in bytes moved. A turn takes about half a millisecond.
const FIRST: usize = 256 * 1024;
const TURN: usize = 1024 * 1024;
/// Handling a frame of a body takes at least as long as moving this many bytes.
pub(crate) const FRAME_COST: usize = 2048;

thread_local! {
    static QUEUE: RefCell<Queue> = RefCell::default();
}

#[derive(Default)]
struct Queue {
    /// Each connection is a task.
    order: VecDeque<Option<task::Id>>,
    waiting: HashMap<Option<task::Id>, VecDeque<oneshot::Sender<()>>>,
    is_served: bool,
}

impl Queue {
    fn join(&mut self) -> oneshot::Receiver<()> {
        let connection = task::try_id();
        let streams = self.waiting.entry(connection).or_default();
        if streams.is_empty() {
            self.order.push_back(connection);
        }
        let (give, turn) = oneshot::channel();
        streams.push_back(give);
        if !self.is_served {
            self.is_served = true;
            tokio::spawn(serve());
        }
        turn
    }

    /// Returns whether anybody was waiting.
    fn give_turn(&mut self) -> bool {
        while let Some(connection) = self.order.pop_front() {
            let Some(mut streams) = self.waiting.remove(&connection) else {
                continue;
            };
            let is_given = match streams.pop_front() {
                Some(stream) => stream.send(()).is_ok(),
                None => false,
            };
            if !streams.is_empty() {
                self.waiting.insert(connection, streams);
                self.order.push_back(connection);
            }
            if is_given {
                return true;
            }
        }
        self.is_served = false;
        false
    }
}

async fn serve() {
    loop {
        // It resumes only after the worker has looked for new events.
        yield_now().await;
        if !QUEUE.with_borrow_mut(Queue::give_turn) {
            return;
        }
    }
}

pub(crate) struct Credit {
    left: usize,
    turn: Option<oneshot::Receiver<()>>,
}

impl Default for Credit {
    fn default() -> Self {
        Self {
            left: FIRST,
            turn: None,
        }
    }
}

impl Credit {
    /// Starts with no credit, for work of which even the first piece is costly.
    pub fn none() -> Self {
        Self {
            left: 0,
            turn: None,
        }
    }

    /// The credit for reading from this task's connection, which can bring many requests at once.
    /// A heavy client gets none while descriptors are short. Its requests are then refused without
    /// any wait, and hundreds of its connections would keep the worker from everybody else.
    pub fn for_reading() -> Self {
        match CURRENT.try_with(|account| account.is_heavy_in_shortage()) {
            Ok(true) => Self::none(),
            Ok(false) | Err(_) => Self::default(),
        }
    }

    pub fn is_spent(&self) -> bool {
        self.left == 0
    }

    /// Is ready while some credit is left, and otherwise at its next turn.
    #[inline]
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_spent() {
            self.poll_turn(cx)
        } else {
            Poll::Ready(())
        }
    }

    #[cold]
    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let turn = self
            .turn
            .get_or_insert_with(|| QUEUE.with_borrow_mut(Queue::join));
        _ = ready!(Pin::new(turn).poll(cx));
        *self = Self {
            left: TURN,
            turn: None,
        };
        Poll::Ready(())
    }

    pub fn spend(&mut self, bytes: usize) {
        self.left = self.left.saturating_sub(bytes);
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::sync::Arc;

    use futures::future::join_all;
    use parking_lot::Mutex;

    use super::*;
    use crate::overload::resources::{HEAVY, Resources};

    type Log = Arc<Mutex<String>>;

    async fn work(name: char, turns: usize, log: Log) {
        let mut credit = Credit::none();
        for _ in 0..turns {
            poll_fn(|cx| credit.poll(cx)).await;
            log.lock().push(name);
            credit.spend(TURN);
        }
    }

    #[test]
    fn only_a_heavy_client_must_wait_to_be_read_and_only_while_descriptors_are_short() {
        let resources = Resources::for_test(usize::MAX, 4 * HEAVY);
        let light = resources.open_account([192, 0, 2, 1].into());
        let heavy = resources.open_account([192, 0, 2, 2].into());
        for must_wait in [false, true] {
            for _ in 0..HEAVY {
                heavy.add_descriptor();
            }
            let credits =
                [&light, &heavy].map(|each| CURRENT.sync_scope(each.clone(), Credit::for_reading));
            assert_eq!(credits.map(|credit| credit.is_spent()), [false, must_wait]);
        }
    }

    #[tokio::test]
    async fn a_connections_streams_share_its_turn() {
        let log = Log::default();
        let many = tokio::spawn(join_all(
            ['a', 'b', 'c'].map(|name| work(name, 2, log.clone())),
        ));
        let one = tokio::spawn(work('X', 4, log.clone()));
        _ = tokio::join!(many, one);
        assert_eq!(*log.lock(), "aXbXcXaXbc");
    }

    #[tokio::test]
    async fn an_ordinary_task_runs_between_any_two_turns() {
        let log = Log::default();
        let busy = join_all((0..50).map(|_| tokio::spawn(work('x', 2, log.clone()))));
        let notes = log.clone();
        let ordinary = tokio::spawn(async move {
            loop {
                notes.lock().push('.');
                yield_now().await;
            }
        });
        busy.await;
        ordinary.abort();
        let log = log.lock();
        assert!(
            log.matches('x').count() == 100 && !log.contains("xx"),
            "{log}"
        );
    }
}
