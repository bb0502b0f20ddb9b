//! Carries observations from the threads that make them to the ledger.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use crate::ledger::{Ledger, Observation};

/// A full queue blocks the sender, which then shows as generator lag. Nothing is ever dropped.
const QUEUE: usize = 16 * 1024;
/// The queue is polled: a wake-up for each observation would cost more than recording it.
const PERIOD: Duration = Duration::from_millis(10);

/// The sending end.
#[derive(Clone)]
pub struct Reporter(Sender<Observation>);

impl Reporter {
    pub fn report(&self, observation: Observation) {
        // Once the ledger is closed, nothing more counts.
        let _ = self.0.send(observation);
    }
}

pub struct Recorder {
    books: Arc<Mutex<Books>>,
    reporter: Reporter,
}

struct Books {
    ledger: Option<Ledger>,
    queue: Receiver<Observation>,
}

impl Books {
    fn catch_up(&mut self) {
        for observation in self.queue.try_iter().take(QUEUE) {
            if let Some(ledger) = &mut self.ledger {
                ledger.record(observation);
            }
        }
    }
}

impl Recorder {
    pub fn start() -> io::Result<Self> {
        let (sender, queue) = crossbeam_channel::bounded(QUEUE);
        let books = Arc::new(Mutex::new(Books { ledger: None, queue }));
        let watched = Arc::downgrade(&books);
        std::thread::Builder::new().name("ledger".to_owned()).spawn(move || keep_up(&watched))?;
        Ok(Self { books, reporter: Reporter(sender) })
    }

    pub fn reporter(&self) -> Reporter {
        self.reporter.clone()
    }

    /// Uses the ledger, with everything that has been reported so far.
    pub fn with<R>(&self, use_ledger: impl FnOnce(&mut Option<Ledger>) -> R) -> R {
        let mut books = self.books.lock();
        books.catch_up();
        use_ledger(&mut books.ledger)
    }
}

/// Ends when the recorder is dropped.
fn keep_up(books: &Weak<Mutex<Books>>) {
    while let Some(books) = books.upgrade() {
        let idle = {
            let mut books = books.lock();
            books.catch_up();
            books.queue.is_empty()
        };
        drop(books);
        if idle {
            std::thread::sleep(PERIOD);
        }
    }
}
