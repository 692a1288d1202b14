//! Policy files that go missing for a while, as in a deploy that deletes them and then copies the new ones.
//!
//! A policy that ends misses changes for good, so one whose file is gone stays in force for ten minutes. A copy in the
//! state folder carries that over a restart.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::file::SourceFile;
use super::{Config, Policy, PolicyFiles};
use crate::codec::frame;
use crate::{Error, Result, unix_seconds};

const AWAY_SECONDS_MAX: u64 = 600;
const COPY_FILE: &str = "policies.kept";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Kept {
    file: SourceFile,
    away_since_unix_seconds: Option<i64>,
}

/// The file of each enabled policy that is in force, by the policy's name.
pub(super) struct KeptPolicies {
    kept: BTreeMap<String, Kept>,
    copy: PathBuf,
    is_copied: bool,
}

impl KeptPolicies {
    /// The copy is only a safety net, so one that can't be read is passed over.
    pub(super) fn open(state_folder: &Path) -> Self {
        let copy = state_folder.join(COPY_FILE);
        let kept = fs::read(&copy).ok().and_then(|sealed| frame::decode_record(&sealed).ok());
        Self { kept: kept.unwrap_or_default(), copy, is_copied: true }
    }

    /// Reads the node's folder, with the policies that are away as they last were.
    pub(super) fn load(&mut self, folder: &Path) -> Result<(Config, PolicyFiles)> {
        let (config, files) = Config::load_with(folder, &[])?;
        let now = unix_seconds();
        self.edit(|kept| {
            kept.retain(|name, it| {
                it.away_since_unix_seconds =
                    (!files.contains_key(name)).then(|| it.away_since_unix_seconds.unwrap_or(now));
                it.away_since_unix_seconds.is_none_or(|since| now.abs_diff(since) < AWAY_SECONDS_MAX)
            });
        });
        if self.away().next().is_none() {
            return Ok((config, files));
        }
        let with_all_away = |own: &Self| Config::load_with(folder, &Vec::from_iter(own.away().map(|(_, it)| &it.file)));
        with_all_away(self).or_else(|_| {
            // A policy that clashes with the new files was replaced, as by one of another name.
            let clashes = |it: &Kept| Config::load_with(folder, &[&it.file]).is_err();
            self.edit(|kept| kept.retain(|_, it| it.away_since_unix_seconds.is_none() || !clashes(it)));
            with_all_away(self)
        })
    }

    /// Notes the files of a configuration that is in force.
    pub(super) fn keep(&mut self, config: &Config, files: PolicyFiles) {
        let is_enabled =
            |name: &str| config.policies.iter().any(|it| it.enabled && Policy::matches_name(&it.name, name));
        self.edit(|kept| {
            let keep = |(name, file): (String, SourceFile)| {
                let away_since_unix_seconds = kept.get(&name).and_then(|it| it.away_since_unix_seconds);
                (name, Kept { file, away_since_unix_seconds })
            };
            *kept = files.into_iter().filter(|(name, _)| is_enabled(name)).map(keep).collect();
        });
        self.is_copied = self.is_copied || self.write_copy().is_ok();
    }

    /// What the operator must know while a file is away.
    pub(super) fn problem(&self) -> Option<Error> {
        let (name, Kept { file, .. }) = self.away().next()?;
        let (path, minutes) = (file.path.display(), AWAY_SECONDS_MAX / 60);
        let others = match self.away().count() - 1 {
            0 => String::new(),
            count => format!(", and so do {count} more"),
        };
        let message = format!("{path} is missing; policy {name} stays in force for {minutes} minutes{others}");
        Some(Error::failed(message).fix(
            "put the file back; to end the policy at once, put it back with `enabled = false` before you remove it",
        ))
    }

    fn away(&self) -> impl Iterator<Item = (&String, &Kept)> {
        self.kept.iter().filter(|(_, it)| it.away_since_unix_seconds.is_some())
    }

    fn edit(&mut self, edit: impl FnOnce(&mut BTreeMap<String, Kept>)) {
        let before = self.kept.clone();
        edit(&mut self.kept);
        self.is_copied &= self.kept == before;
    }

    /// Each role's process writes the same, so the last one may win.
    fn write_copy(&self) -> std::io::Result<()> {
        let mut new = tempfile::NamedTempFile::new_in(self.copy.parent().unwrap_or(Path::new(".")))?;
        std::io::Write::write_all(&mut new, &frame::encode_record(&self.kept))?;
        Ok(new.persist(&self.copy).map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STOCK: &str = "name = 'stock'\n[[table]]\nname = 'APP.T'\n[[route]]\nfrom = 'a'\nto = 'b'\n";

    struct Node(tempfile::TempDir);

    impl Node {
        /// One that has run with this policy file, which has been removed since.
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

        fn start(&self) -> (Vec<String>, KeptPolicies) {
            let mut kept = KeptPolicies::open(&self.0.path().join("state"));
            let (config, files) = kept.load(self.0.path()).unwrap();
            kept.keep(&config, files);
            (config.policies.into_iter().map(|policy| policy.name).collect(), kept)
        }
    }

    #[test]
    fn a_policy_whose_file_is_away_stays_for_ten_minutes_also_across_restarts() {
        let node = Node::after_removing(STOCK);
        let (names, mut kept) = node.start();
        assert_eq!(names, ["stock"]);
        assert!(kept.problem().unwrap().message().contains("stock.toml is missing"));

        *kept.kept.get_mut("stock").unwrap().away_since_unix_seconds.as_mut().unwrap() -= 600;
        kept.write_copy().unwrap();
        let (names, kept) = node.start();
        assert!(names.is_empty() && kept.problem().is_none());
    }

    #[test]
    fn a_policy_that_was_disabled_or_replaced_ends_at_once() {
        assert!(Node::after_removing(&format!("enabled = false\n{STOCK}")).start().0.is_empty());
        for (text, name) in [(STOCK.to_owned(), "stock"), (STOCK.replace("stock", "stores"), "stores")] {
            let node = Node::after_removing(STOCK);
            node.write("policies/other.toml", &text);
            let (names, kept) = node.start();
            assert!(names == [name] && kept.problem().is_none(), "{names:?}");
        }
    }
}
