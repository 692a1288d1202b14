//! The `folder` link: bundles as files, on a disk that may be absent, full, read-only or pulled out at any moment.

mod directory;
mod link;
mod reader;
#[cfg(test)]
mod tests;

pub(crate) use link::FolderLink;
