//! Lines on their way to an output whose reader may be slow, or stuck.

use std::io::{self, BufWriter, Write};
use std::sync::mpsc::{self, SyncSender, TrySendError};
use std::time::{Duration, Instant};

use crate::limits;

enum Message {
    Line(Vec<u8>),
    /// Dropped once all before it has been written.
    Mark(#[allow(dead_code, reason = "its end is the signal")] mpsc::Sender<()>),
}

/// Each write is one line, which is dropped if the queue is full.
pub struct Outlet(SyncSender<Message>);

impl Outlet {
    pub fn new(output: impl Write + Send + 'static) -> Self {
        let (sender, queue) = mpsc::sync_channel(limits::LOG_QUEUE);
        std::thread::spawn(move || {
            let mut output = BufWriter::new(output);
            while let Ok(first) = queue.recv() {
                for message in [first].into_iter().chain(queue.try_iter()) {
                    _ = match &message {
                        Message::Line(line) => output.write_all(line),
                        Message::Mark(_) => output.flush(),
                    };
                }
                _ = output.flush();
            }
        });
        Self(sender)
    }

    /// Returns whether there was room.
    pub fn offer(&self, line: Vec<u8>) -> bool {
        self.0.try_send(Message::Line(line)).is_ok()
    }

    /// Waits a moment for what is queued, before the process ends.
    pub fn finish(&self) {
        let (deadline, (mark, passed)) = (Instant::now() + limits::LINGER, mpsc::channel());
        let mut mark = Message::Mark(mark);
        while let Err(TrySendError::Full(back)) = self.0.try_send(mark) {
            if Instant::now() > deadline {
                return;
            }
            std::thread::sleep(Duration::from_millis(5));
            mark = back;
        }
        _ = passed.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    }
}

impl Write for &Outlet {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.offer(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
