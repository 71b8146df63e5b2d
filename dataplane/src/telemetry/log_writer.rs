//! Writes log lines on a thread of its own, because their reader may be slow or stuck.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use prometheus::IntCounter;

use crate::limits;

/// Waking the thread costs more than a request does, so after each write it lets lines gather for
/// this long.
const PAUSE: Duration = Duration::from_millis(10);
/// A buffer that a backlog has made larger than this is given back.
const USUAL_BATCH: usize = 1024 * 1024;

/// Each write is one line, which is dropped if the queue is full.
pub struct LogWriter(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    has_lines: Condvar,
    is_written: Condvar,
}

#[derive(Default)]
struct Queue {
    batch: Batch,
    /// The lines that have been queued, and those of them that the thread is done with.
    queued: usize,
    written: usize,
}

/// Lines that are written together.
#[derive(Default)]
struct Batch {
    text: Vec<u8>,
    /// Each goes up for one line, if the batch is lost.
    counters: Vec<IntCounter>,
}

impl LogWriter {
    pub fn new(output: impl Write + Send + 'static) -> Self {
        let shared = Arc::new(Shared::default());
        let writer = Self(shared.clone());
        std::thread::spawn(move || shared.write_batches(output));
        writer
    }

    /// Queues a line. It is counted as `lost` if there is no room for it, or if it cannot be
    /// written.
    pub fn offer(&self, line: &[u8], lost: Option<&IntCounter>) {
        let mut queue = self.0.queue.lock();
        if queue.queued - queue.written >= limits::LOG_QUEUE {
            if let Some(lost) = lost {
                lost.inc();
            }
            return;
        }
        queue.queued += 1;
        queue.batch.text.extend_from_slice(line);
        queue.batch.counters.extend(lost.cloned());
        drop(queue);
        self.0.has_lines.notify_one();
    }

    /// Waits a moment for what is queued, before the process ends.
    pub fn finish(&self) {
        let mut queue = self.0.queue.lock();
        let queued = queue.queued;
        let deadline = Instant::now() + limits::LINGER;
        let is_behind = |queue: &mut Queue| queue.written < queued;
        self.0
            .is_written
            .wait_while_until(&mut queue, is_behind, deadline);
    }
}

impl Write for &LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.offer(line, None);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Shared {
    fn write_batches(&self, mut output: impl Write) {
        let mut batch = Batch::default();
        loop {
            let mut queue = self.queue.lock();
            self.has_lines
                .wait_while(&mut queue, |queue| queue.queued == queue.written);
            std::mem::swap(&mut batch, &mut queue.batch);
            let queued = queue.queued;
            let is_filling = queued - queue.written > limits::LOG_QUEUE / 4;
            drop(queue);

            batch.write_to(&mut output);
            self.queue.lock().written = queued;
            self.is_written.notify_all();
            if !is_filling {
                std::thread::sleep(PAUSE);
            }
        }
    }
}

impl Batch {
    fn write_to(&mut self, output: &mut impl Write) {
        let written = output.write_all(&self.text).and_then(|()| output.flush());
        if written.is_err() {
            for lost in &self.counters {
                lost.inc();
            }
        }
        self.text.clear();
        self.text.shrink_to(USUAL_BATCH);
        self.counters.clear();
    }
}
