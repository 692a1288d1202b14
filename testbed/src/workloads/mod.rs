//! Realistic workloads with known answers, for the benchmark and for tests of cost.

mod orders;
mod tracks;
mod workload;

pub use orders::orders;
pub use tracks::tracks;
pub use workload::Workload;
