//! A configuration that follows edits to its files, and outlives a broken one.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::Config;
use super::away::KeptPolicies;
use crate::{Error, Instant, Result};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Cheap to clone and to ask; all clones see the same configuration.
#[derive(Clone)]
pub struct LiveConfig(Arc<Mutex<State>>);

struct State {
    /// `None` for a configuration that was made in memory.
    files: Option<(PathBuf, KeptPolicies)>,
    current: Arc<Config>,
    /// An edit counts once it has been read twice alike, since half a saved file can be a valid policy too.
    candidate: Option<Config>,
    problem: Option<Error>,
    looked_at: Instant,
    look_every: Duration,
}

impl LiveConfig {
    pub fn load(folder: &Path) -> Result<Self> {
        let mut kept = KeptPolicies::open(&Config::load(folder)?.state_folder);
        let (config, files) = kept.load(folder)?;
        kept.keep(&config, files);
        Ok(Self::new(Some((folder.to_owned(), kept)), config))
    }

    /// Sets how often the files are read again, so that a test need not wait seconds for each edit.
    pub fn polling_every(self, interval: Duration) -> Self {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).look_every = interval;
        self
    }

    pub fn fixed(config: Config) -> Self {
        Self::new(None, config)
    }

    fn new(files: Option<(PathBuf, KeptPolicies)>, config: Config) -> Self {
        let problem = files.as_ref().and_then(|(_, kept)| kept.problem());
        let (looked_at, look_every) = (Instant::now(), LOOK_EVERY);
        let state = State { files, current: Arc::new(config), candidate: None, problem, looked_at, look_every };
        Self(Arc::new(Mutex::new(state)))
    }

    /// The last valid configuration. It is the same `Arc` for as long as the policies and nodes are unchanged.
    pub fn current(&self) -> Arc<Config> {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if state.looked_at.elapsed() >= state.look_every {
            state.look_again();
        }
        state.current.clone()
    }

    /// Why the files on disk are not the configuration in force.
    pub fn problem(&self) -> Option<Error> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).problem.clone()
    }
}

impl State {
    fn look_again(&mut self) {
        self.looked_at = Instant::now();
        let Some((folder, kept)) = &mut self.files else { return };
        let problem = match kept.load(folder) {
            Ok((read, files)) => {
                let candidate = self.candidate.take();
                if same_policies(&read, &self.current) {
                    kept.keep(&read, files);
                } else if candidate.is_some_and(|candidate| same_policies(&candidate, &read)) {
                    kept.keep(&read, files);
                    tracing::info!("the edited policies are now in force");
                    // The machine's own settings name open files and connections, so they wait for a restart.
                    let Config { nodes, links, policies, routes, .. } = read;
                    self.current = Arc::new(Config { nodes, links, policies, routes, ..Config::clone(&self.current) });
                } else {
                    self.candidate = Some(read);
                }
                kept.problem()
            }
            Err(error) => Some(error.within("an edit was refused, and the old policies stay in force")),
        };
        let is_news = |new: &&Error| self.problem.as_ref().is_none_or(|known| known.message() != new.message());
        if let Some(problem) = problem.as_ref().filter(is_news) {
            tracing::error!("{problem}");
        }
        self.problem = problem;
    }
}

fn same_policies(a: &Config, b: &Config) -> bool {
    (&a.nodes, &a.links, &a.policies, &a.routes) == (&b.nodes, &b.links, &b.policies, &b.routes)
}
