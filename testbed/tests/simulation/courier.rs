//! Carries the bundles of one folder link one way: late, twice, out of order, damaged or not at all.

use std::fs;
use std::path::PathBuf;

use crate::simulator::Simulator;

const ARRIVED: &str = "arrived-";

pub(crate) struct Courier {
    from: PathBuf,
    to: PathBuf,
    carried: Vec<Vec<u8>>,
    delivered: Vec<Vec<u8>>,
}

impl Courier {
    pub(crate) fn new(from: PathBuf, to: PathBuf) -> Self {
        fs::create_dir_all(&from).unwrap();
        Self { from, to, carried: Vec::new(), delivered: Vec::new() }
    }

    /// Picks up the new bundles, and delivers most of those that are carried.
    pub(crate) fn travel(&mut self, sim: &Simulator) {
        let mut files: Vec<_> = self.from.read_dir().unwrap().map(|file| file.unwrap().path()).collect();
        files.retain(|file| !file.file_name().unwrap().to_str().unwrap().starts_with(ARRIVED));
        files.sort();
        for file in files {
            self.carried.push(fs::read(&file).unwrap());
            fs::remove_file(file).unwrap();
        }
        if !self.delivered.is_empty() && sim.fault_one_in(3) {
            sim.count("bundles doubled", &self.to);
            self.carried.push(self.delivered[sim.below(self.delivered.len())].clone());
        }
        for mut bundle in std::mem::take(&mut self.carried) {
            if sim.fault_one_in(8) {
                sim.count("bundles lost", &self.to);
            } else if sim.fault_one_in(4) {
                sim.count("bundles overtaken", &self.to);
                self.carried.push(bundle);
            } else {
                self.delivered.push(bundle.clone());
                if sim.fault_one_in(20) {
                    sim.count("bundles damaged", &self.to);
                    bundle.truncate(sim.below(bundle.len()));
                }
                fs::write(self.to.join(format!("{ARRIVED}{:06}.bundle", self.delivered.len())), bundle).unwrap();
            }
        }
    }
}
