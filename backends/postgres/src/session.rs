//! Runs statements. Values travel as text, in literals that [`literal`] makes.

use bytes::Bytes;
use postgres_protocol::message::frontend;
use redoferry_common::{Context, Result};
use serde::de::DeserializeOwned;

use crate::errors::{from_server, malformed};
use crate::wire::{Fields, Wire, text};

pub(crate) use postgres_protocol::escape::escape_literal as literal;

pub struct Session {
    pub(crate) wire: Wire,
}

impl Session {
    pub(crate) fn new(wire: Wire) -> Self {
        Self { wire }
    }

    /// Runs one or more statements, and returns the number of rows that the last one changed or gave.
    pub fn run(&mut self, statements: &str) -> Result<u64> {
        self.each_row(statements, &mut |_| Ok(()))
    }

    pub fn rows(&mut self, statements: &str) -> Result<Vec<Vec<Option<String>>>> {
        let mut rows = Vec::new();
        self.each_row(statements, &mut |row| {
            rows.push(row.iter().map(|it| it.map(str::to_owned)).collect());
            Ok(())
        })?;
        Ok(rows)
    }

    /// The first value of the last row. It is empty if there is none.
    pub fn value(&mut self, statements: &str) -> Result<String> {
        Ok(self.rows(statements)?.pop().and_then(|row| row.into_iter().next()?).unwrap_or_default())
    }

    pub(crate) fn number(&mut self, statements: &str) -> Result<u64> {
        self.value(statements)?.parse().map_err(|_| malformed())
    }

    pub(crate) fn is_true(&mut self, statements: &str) -> Result<bool> {
        Ok(self.value(statements)? == "t")
    }

    /// The rows of a query, as structs whose fields are named like its columns.
    pub(crate) fn records<T: DeserializeOwned>(&mut self, query: &str) -> Result<Vec<T>> {
        let mut records = Vec::new();
        self.each_row(&format!("SELECT to_json(found) FROM ({query}) found"), &mut |row| {
            let record = serde_json::from_str(row.first().copied().flatten().unwrap_or_default());
            record.map(|it| records.push(it)).context(|| "cannot read the server's catalog")
        })?;
        Ok(records)
    }

    pub(crate) fn each_row(
        &mut self,
        statements: &str,
        each: &mut dyn FnMut(&[Option<&str>]) -> Result<()>,
    ) -> Result<u64> {
        self.wire.send(|out| frontend::query(statements, out))?;
        self.read_answer(each)
    }

    /// Runs `work` so that neither its error, its changes nor its locks outlast it, and the open transaction does.
    pub(crate) fn undone<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.run("SAVEPOINT undone")?;
        let outcome = work(self);
        self.run("ROLLBACK TO undone; RELEASE undone").and(outcome)
    }

    /// Runs a `COPY … FROM STDIN` with these lines.
    pub(crate) fn copy(&mut self, statement: &str, lines: String) -> Result<u64> {
        // The server passes over the lines if it refuses the statement, so they need not wait for its answer.
        self.wire.send(|out| {
            frontend::query(statement, out)?;
            frontend::CopyData::new(Bytes::from(lines))?.write(out);
            frontend::copy_done(out);
            Ok(())
        })?;
        self.read_answer(&mut |_| Ok(()))
    }

    /// Reads to the end of the answer even after an error, so that the session stays usable.
    fn read_answer(&mut self, each: &mut dyn FnMut(&[Option<&str>]) -> Result<()>) -> Result<u64> {
        let mut outcome: Result<u64> = Ok(0);
        loop {
            let (tag, body) = match self.wire.receive() {
                Ok(message) => message,
                // The server says why before it hangs up.
                Err(error) => return Err(outcome.err().filter(|it| it.kind() == error.kind()).unwrap_or(error)),
            };
            match tag {
                b'Z' => return outcome,
                _ if outcome.is_err() => {}
                b'D' => outcome = values(&body).and_then(|row| each(&row)).map(|()| 0),
                b'C' => outcome = Fields(&body).name().map(|tag| row_count(&tag)),
                b'E' => outcome = Err(from_server(&body)),
                _ => {}
            }
        }
    }
}

fn values(body: &[u8]) -> Result<Vec<Option<&str>>> {
    let mut fields = Fields(body);
    (0..fields.u16()?).map(|_| fields.sized()?.map(text).transpose()).collect()
}

/// Reads a tag like `UPDATE 3`.
fn row_count(tag: &str) -> u64 {
    tag.rsplit(' ').next().and_then(|count| count.parse().ok()).unwrap_or(0)
}
