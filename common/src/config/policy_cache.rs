//! Keeps a policy in force while its file is missing, as during a deploy that deletes files and then copies new ones.
//!
//! A policy that ends misses changes for good, so a policy whose file is gone stays in force for ten minutes. The cache
//! is saved in the state folder, so that this also holds across a restart.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::file::SourceFile;
use super::{Config, Policy, PolicyFiles};
use crate::codec::frame;
use crate::{Error, Result, unix_seconds};

const MISSING_SECONDS_MAX: u64 = 600;
const CACHE_FILE: &str = "policies.kept";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct CachedPolicy {
    file: SourceFile,
    missing_since_unix_seconds: Option<i64>,
}

/// The file of each enabled policy that is in force, by the policy's name.
pub(super) struct PolicyCache {
    cached: BTreeMap<String, CachedPolicy>,
    path: PathBuf,
    is_saved: bool,
}

impl PolicyCache {
    /// The saved cache is only a safety net, so a file that can't be read is ignored.
    pub(super) fn open(state_folder: &Path) -> Self {
        let path = state_folder.join(CACHE_FILE);
        let cached = fs::read(&path).ok().and_then(|framed| frame::decode_tagged(&framed).ok());
        Self { cached: cached.unwrap_or_default(), path, is_saved: true }
    }

    /// Reads the node's folder, and adds the cached text of each missing policy file.
    pub(super) fn load(&mut self, folder: &Path) -> Result<(Config, PolicyFiles)> {
        let (config, files) = Config::load_with(folder, &[])?;
        let now = unix_seconds();
        self.edit(|cached| {
            cached.retain(|name, it| {
                it.missing_since_unix_seconds =
                    (!files.contains_key(name)).then(|| it.missing_since_unix_seconds.unwrap_or(now));
                it.missing_since_unix_seconds.is_none_or(|since| now.abs_diff(since) < MISSING_SECONDS_MAX)
            });
        });
        if self.missing().next().is_none() {
            return Ok((config, files));
        }
        let with_all_missing =
            |cache: &Self| Config::load_with(folder, &Vec::from_iter(cache.missing().map(|(_, it)| &it.file)));
        with_all_missing(self).or_else(|_| {
            // A missing policy that conflicts with the new files has been replaced, for example under another name.
            let clashes = |it: &CachedPolicy| Config::load_with(folder, &[&it.file]).is_err();
            self.edit(|cached| cached.retain(|_, it| it.missing_since_unix_seconds.is_none() || !clashes(it)));
            with_all_missing(self)
        })
    }

    /// Notes the files of a configuration that is in force.
    pub(super) fn remember(&mut self, config: &Config, files: PolicyFiles) {
        let is_enabled =
            |name: &str| config.policies.iter().any(|it| it.enabled && Policy::matches_name(&it.name, name));
        self.edit(|cached| {
            let remember = |(name, file): (String, SourceFile)| {
                let missing_since_unix_seconds = cached.get(&name).and_then(|it| it.missing_since_unix_seconds);
                (name, CachedPolicy { file, missing_since_unix_seconds })
            };
            *cached = files.into_iter().filter(|(name, _)| is_enabled(name)).map(remember).collect();
        });
        self.is_saved = self.is_saved || self.save().is_ok();
    }

    /// What the operator must know while a file is missing.
    pub(super) fn problem(&self) -> Option<Error> {
        let (name, CachedPolicy { file, .. }) = self.missing().next()?;
        let (path, minutes) = (file.path.display(), MISSING_SECONDS_MAX / 60);
        let others = match self.missing().count() - 1 {
            0 => String::new(),
            count => format!(", and so do {count} more"),
        };
        let message = format!("{path} is missing; policy {name} stays in force for {minutes} minutes{others}");
        Some(Error::failed(message).fix(
            "put the file back; to end the policy at once, put it back with `enabled = false` before you remove it",
        ))
    }

    fn missing(&self) -> impl Iterator<Item = (&String, &CachedPolicy)> {
        self.cached.iter().filter(|(_, it)| it.missing_since_unix_seconds.is_some())
    }

    fn edit(&mut self, edit: impl FnOnce(&mut BTreeMap<String, CachedPolicy>)) {
        let before = self.cached.clone();
        edit(&mut self.cached);
        self.is_saved &= self.cached == before;
    }

    /// Every role's process writes the same content, so the processes need no lock.
    fn save(&self) -> std::io::Result<()> {
        let mut new = tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(Path::new(".")))?;
        std::io::Write::write_all(&mut new, &frame::encode_tagged(&self.cached))?;
        Ok(new.persist(&self.path).map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STOCK: &str = "name = 'stock'\n[[table]]\nname = 'APP.T'\n[[route]]\nfrom = 'a'\nto = 'b'\n";

    struct Node(tempfile::TempDir);

    impl Node {
        /// A node that has run with this policy file, which has been removed since.
        fn after_removing(policy: &str) -> Self {
            let node = Self(tempfile::tempdir().unwrap());
            ["policies", "state"].iter().for_each(|name| fs::create_dir(node.0.path().join(name)).unwrap());
            node.write("redoferry.toml", "node = 'a'");
            node.write("policies/nodes.toml", "[[node]]\nname = 'a'\n[[node]]\nname = 'b'");
            node.write("policies/stock.toml", policy);
            node.start();
            fs::remove_file(node.0.path().join("policies/stock.toml")).unwrap();
            node
        }

        fn write(&self, name: &str, text: &str) {
            fs::write(self.0.path().join(name), text).unwrap();
        }

        fn start(&self) -> (Vec<String>, PolicyCache) {
            let mut cached = PolicyCache::open(&self.0.path().join("state"));
            let (config, files) = cached.load(self.0.path()).unwrap();
            cached.remember(&config, files);
            (config.policies.into_iter().map(|policy| policy.name).collect(), cached)
        }
    }

    #[test]
    fn a_policy_whose_file_is_missing_stays_for_ten_minutes_also_across_restarts() {
        let node = Node::after_removing(STOCK);
        let (names, mut cached) = node.start();
        assert_eq!(names, ["stock"]);
        assert!(cached.problem().unwrap().message().contains("stock.toml is missing"));

        *cached.cached.get_mut("stock").unwrap().missing_since_unix_seconds.as_mut().unwrap() -= 600;
        cached.save().unwrap();
        let (names, cached) = node.start();
        assert!(names.is_empty() && cached.problem().is_none());
    }

    #[test]
    fn a_policy_that_was_disabled_or_replaced_ends_at_once() {
        assert!(Node::after_removing(&format!("enabled = false\n{STOCK}")).start().0.is_empty());
        for (text, name) in [(STOCK.to_owned(), "stock"), (STOCK.replace("stock", "stores"), "stores")] {
            let node = Node::after_removing(STOCK);
            node.write("policies/other.toml", &text);
            let (names, cached) = node.start();
            assert!(names == [name] && cached.problem().is_none(), "{names:?}");
        }
    }
}
