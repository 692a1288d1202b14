//! Reading a TOML file, and errors that point at a line of it.

use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use crate::{Class, Error, Result};

/// Parsing TOML may take fifty times its size in memory.
const FILE_MIB_MAX: u64 = 4;
const CORRECT_THE_LINE: &str = "correct that line; docs/reference/configuration.md describes every key";

/// Reads a small text file as people save it: UTF-8, or whatever its byte-order mark says.
pub fn read_text(path: &Path) -> Result<String> {
    read_text_up_to(path, FILE_MIB_MAX)
}

pub fn read_text_up_to(path: &Path, mib_max: u64) -> Result<String> {
    let (mut bytes, bytes_max) = (Vec::new(), mib_max << 20);
    std::fs::File::open(path).and_then(|file| file.take(bytes_max + 1).read_to_end(&mut bytes)).map_err(|cause| {
        Error::usage(format!("cannot read {}: {cause}", path.display())).fix("check the path and its permissions")
    })?;
    if bytes.len() as u64 > bytes_max {
        return Err(Error::usage(format!("{} is larger than the limit of {mib_max} MiB", path.display()))
            .fix("check that this is the right file, and leave out what this node doesn't need"));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (text, _, true) => {
            let line = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default().matches('\n').count() + 1;
            Err(Error::usage(format!("{}:{line}: the text is not UTF-8", path.display())).fix("save the file as UTF-8"))
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SourceFile {
    pub path: PathBuf,
    text: String,
    line_ends: Vec<usize>,
}

impl SourceFile {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        // Among line feeds, a lone carriage return may lie in a comment, whose rest must not come to life.
        let text = if text.contains('\n') { text } else { text.replace('\r', "\n") };
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        Ok(Self { path: path.to_owned(), text, line_ends })
    }

    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let mut root = DeTable::parse(&self.text).map_err(|error| self.syntax_error(&error))?;
        // First, since a newer file has keys that would be taken for typing mistakes.
        if let Some(version) = root.get_mut().remove("version") {
            self.check(&version, check_version)?;
        }
        T::deserialize(Deserializer::from(root)).map_err(|error| {
            let (span, message) = (error.span().unwrap_or(0..0), error.message());
            // serde words it as "unknown field `a`, expected one of `b`, `c`".
            let mut names = message.split('`').skip(1).step_by(2);
            match (message.starts_with("unknown field"), names.next()) {
                (true, Some(key)) => self
                    .error(span, format!("unknown key `{key}`"))
                    .fix(format!("did you mean `{}`?", nearest(key, names).unwrap_or_default())),
                _ => self.error(span, message).fix(CORRECT_THE_LINE),
            }
        })
    }

    /// TOML's own words mislead where the cause can't be seen in an editor.
    fn syntax_error(&self, error: &toml::de::Error) -> Error {
        let (text, span) = (&self.text, error.span().unwrap_or(0..0));
        if let Some((at, _)) = text.match_indices('\r').find(|(at, _)| !text[at + 1..].starts_with('\n')) {
            return self
                .error(at..at, "a line ends in a carriage return alone, and others in a line feed")
                .fix("save the file with one kind of line end");
        }
        let line_start = text[..text.floor_char_boundary(span.start)].rfind('\n').unwrap_or(0);
        match false_blank(&text[line_start..text.ceil_char_boundary(span.end + 1)]) {
            Some(blank) => self.error(span, format!("this line has {blank}")).fix("type that line's blanks anew"),
            None if error.message().contains("recursion") => {
                self.error(span, "brackets or dotted keys are nested past the limit of 80").fix(CORRECT_THE_LINE)
            }
            None => self.error(span, error.message()).fix(CORRECT_THE_LINE),
        }
    }

    pub(super) fn error(&self, span: Range<usize>, message: impl Into<String>) -> Error {
        Error::usage(message).within(self.place(span))
    }

    /// Converts a value, putting its line in front of any complaint.
    pub(super) fn check<T, U>(&self, value: &Spanned<T>, convert: impl FnOnce(&T) -> Result<U>) -> Result<U> {
        convert(value.get_ref()).map_err(|error| match self.text.get(value.span()).and_then(false_blank) {
            Some(blank) => error.within(format!("{}, which has {blank}", self.place(value.span()))),
            None => error.within(self.place(value.span())),
        })
    }

    /// Like [`Self::check`], for a key that may be left out.
    pub(super) fn optional<U>(&self, value: &Text, convert: impl FnOnce(&str) -> Result<U>) -> Result<Option<U>> {
        value.as_ref().map(|value| self.check(value, |text| convert(text))).transpose()
    }

    pub(super) fn place(&self, span: Range<usize>) -> String {
        let line = self.line_ends.partition_point(|end| *end < span.start) + 1;
        format!("{}:{line}", self.path.display())
    }
}

fn check_version(version: &DeValue) -> Result<()> {
    match version.as_integer().and_then(|number| number.as_str().parse::<u64>().ok()) {
        Some(1) => Ok(()),
        Some(newer @ 2..) => Err(Error::newer(format!("format version {newer}")).with_class(Class::Usage)),
        _ => Err(Error::usage("`version` is that of the file's format").fix("write `version = 1`, or leave it out")),
    }
}

/// Names the first character that passes for a blank or for nothing, as text pasted from a web page has them.
fn false_blank(text: &str) -> Option<String> {
    let is_false = |it: &char| !it.is_ascii() && it.is_whitespace() || matches!(it, '\u{200b}' | '\u{feff}');
    text.chars().find(is_false).map(|it| format!("a non-breaking or other special space (U+{:04X})", u32::from(it)))
}

/// Loading takes time by the square of these counts.
pub(super) fn check_count(count: usize, count_max: usize, what: &str, fix: &str) -> Result<()> {
    if count <= count_max {
        return Ok(());
    }
    Err(Error::usage(format!("{count} {what} are past the limit of {count_max}")).fix(fix))
}

/// A text value that may be left out.
pub(super) type Text = Option<Spanned<String>>;

pub(super) fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given: String = given.to_lowercase().chars().take(200).collect();
    known.into_iter().min_by_key(|known| strsim::damerau_levenshtein(&given, known))
}

/// Picks from a fixed set of words, in any letter case.
pub(super) fn choice<T: Copy>(given: &str, choices: &[(&str, T)]) -> Result<T> {
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(given.trim()));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| format!("\"{word}\"")).collect();
        Error::usage(format!("unknown value \"{given}\"")).fix(format!("use one of {}", words.join(", ")))
    })
}
