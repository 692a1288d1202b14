//! A lock that lets streams write in the order in which they asked.

use std::sync::{Condvar, Mutex, PoisonError};

/// SQLite has one writer at a time and no queue for the others, so a busy stream could starve the rest.
#[derive(Default)]
pub(crate) struct WriteLock {
    tickets: Mutex<Tickets>,
    changed: Condvar,
}

#[derive(Default)]
struct Tickets {
    issued: u64,
    served: u64,
}

pub(crate) struct WriteGuard<'a>(&'a WriteLock);

impl WriteLock {
    pub(crate) fn lock(&self) -> WriteGuard<'_> {
        let mut tickets = self.tickets.lock().unwrap_or_else(PoisonError::into_inner);
        let mine = tickets.issued;
        tickets.issued += 1;
        drop(self.changed.wait_while(tickets, |tickets| tickets.served != mine));
        WriteGuard(self)
    }
}

impl Drop for WriteGuard<'_> {
    fn drop(&mut self) {
        self.0.tickets.lock().unwrap_or_else(PoisonError::into_inner).served += 1;
        self.0.changed.notify_all();
    }
}
