//! Opening a SQLite target for a stream.

use std::path::PathBuf;

use redoferry_apply::target::{Connector, Work};
use redoferry_common::config::Config;
use redoferry_common::{Result, Shutdown, StreamName};

use crate::connection::SqliteTarget;
use crate::file::TargetFile;
use crate::write_lock::WriteLock;

pub struct SqliteConnector {
    path: PathBuf,
    write_lock: WriteLock,
}

impl SqliteConnector {
    pub fn new(path: PathBuf) -> Self {
        Self { path, write_lock: WriteLock::default() }
    }
}

impl Connector for SqliteConnector {
    fn connect(&self, config: &Config, stream: &StreamName, _: &Shutdown, work: Work) -> Result<()> {
        let file = TargetFile::open(&self.path, &self.write_lock)?;
        work(&mut SqliteTarget::new(&file, &self.write_lock, config, stream))
    }
}
