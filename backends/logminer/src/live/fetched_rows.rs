//! The rows of one fetch, kept so that passes can take them a range of SCNs at a time.
//!
//! All but the newest block lie compressed in a file without a name, in the state folder.

use std::fs::File;
use std::io::Write;
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use redoferry_common::{Error, Result, packing};

use super::MinedRow;

const BLOCK_BYTES: usize = if cfg!(test) { 400 } else { 1 << 20 };

#[derive(Clone, Copy)]
pub(super) struct Block {
    lowest_scn: u64,
    pub highest_scn: u64,
    pub rows: usize,
    /// Its offset and length in the file. `None` for the newest block.
    place: Option<(u64, usize)>,
}

pub(super) struct FetchedRows {
    folder: PathBuf,
    pub blocks: Vec<Block>,
    /// Each row of the newest block, packed, behind its length.
    newest: Vec<u8>,
    file: Option<File>,
    file_bytes: u64,
}

fn disk_error(error: std::io::Error) -> Error {
    Error::transient(format!("cannot keep the mined rows in the state folder: {error}")).fix("free some space there")
}

impl FetchedRows {
    pub(super) fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), blocks: Vec::new(), newest: Vec::new(), file: None, file_bytes: 0 }
    }

    pub(super) fn push(&mut self, mined: &MinedRow) -> Result<()> {
        if self.newest.len() >= BLOCK_BYTES {
            self.write_newest().map_err(disk_error)?;
        }
        let (packed, scn) = (packing::pack(mined), mined.row.scn);
        match self.blocks.last_mut().filter(|block| block.place.is_none()) {
            Some(block) => {
                (block.lowest_scn, block.highest_scn) = (block.lowest_scn.min(scn), block.highest_scn.max(scn));
                block.rows += 1;
            }
            None => self.blocks.push(Block { lowest_scn: scn, highest_scn: scn, rows: 1, place: None }),
        }
        self.newest.extend((packed.len() as u32).to_le_bytes().iter().chain(&packed));
        Ok(())
    }

    fn write_newest(&mut self) -> std::io::Result<()> {
        let file = self.file.take().map_or_else(|| tempfile::tempfile_in(&self.folder), Ok)?;
        let compressed = zstd::bulk::compress(&self.newest, 1)?;
        self.file.insert(file).write_all(&compressed)?;
        self.blocks.last_mut().into_iter().for_each(|block| block.place = Some((self.file_bytes, compressed.len())));
        self.file_bytes += compressed.len() as u64;
        self.newest.clear();
        Ok(())
    }

    fn content(&self, block: &Block) -> std::io::Result<Vec<u8>> {
        let Some(((offset, length), file)) = block.place.zip(self.file.as_ref()) else {
            return Ok(self.newest.clone());
        };
        let mut compressed = vec![0; length];
        file.read_exact_at(&mut compressed, offset)?;
        zstd::decode_all(&compressed[..])
    }

    /// Gives the rows with these SCNs in the order of their fetch, for as long as `each` returns true.
    pub(super) fn each(&self, scns: RangeInclusive<u64>, each: &mut dyn FnMut(MinedRow) -> Result<bool>) -> Result<()> {
        for block in self.blocks.iter().filter(|it| it.lowest_scn <= *scns.end() && it.highest_scn >= *scns.start()) {
            let content = self.content(block).map_err(disk_error)?;
            let mut rest = &content[..];
            while let Some((length, behind)) = rest.split_first_chunk() {
                let parts = behind.split_at_checked(u32::from_le_bytes(*length) as usize);
                let (packed, next) = parts.ok_or_else(|| disk_error(std::io::ErrorKind::UnexpectedEof.into()))?;
                let mined: MinedRow = packing::unpack(packed)?;
                if scns.contains(&mined.row.scn) && !each(mined)? {
                    return Ok(());
                }
                rest = next;
            }
        }
        Ok(())
    }
}
