//! [`Session`] over Oracle's pure-Rust driver.

mod driver;
mod lobs;
mod login;
mod relay;
mod session;

pub use login::expects_panic;
pub(crate) use session::connect;
