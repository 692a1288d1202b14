//! Finds the JSON objects in a file that SQL*Plus, SQLcl or a program wrote.
//!
//! The objects stand one on a line, in a JSON array, or in SQLcl's `{"results":[{"columns":[…],"items":[…]}]}`. The
//! clients' own lines are skipped. Any other text is an error, because it may be the remains of a row.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;

use redoferry_common::{Context, Error, Result};
use serde::de::IgnoredAny;

use super::client_text::{self, Line};

const LINE_BYTES_MAX: usize = 64 << 20;
const READ_BYTES_MIN: usize = 16 << 10;
const READ_BYTES_USUAL: usize = 256 << 10;
/// The keys of SQLcl's document.
const WRAPPERS: [&[u8]; 3] = [b"\"results\"", COLUMNS, b"\"items\""];
const COLUMNS: &[u8] = b"\"columns\"";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const WRAP_FIX: &str = "SQL*Plus cuts or wraps rows unless LINESIZE, LONG and LONGCHUNKSIZE are set as in \
                                   docs/guides/exports.md";

/// Whether more may be appended to the input.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Completeness {
    #[default]
    Complete,
    Growing,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    /// Rows are flat objects, so a line in braces is taken as one row without parsing it.
    Rows,
    Tables,
}

enum Step {
    Skip(usize),
    Object(usize),
    /// An object that is known to lie on one line.
    Line(usize),
    NeedMore,
}

pub(super) struct SpoolParser<R> {
    input: R,
    /// The file's name, for messages.
    name: String,
    content: Content,
    buffer: Vec<u8>,
    /// Where the unread text begins in `buffer`, and on which line.
    at: usize,
    line_number: u64,
    /// The object that `peek` found, with the number of line ends in it.
    found: Option<(Range<usize>, u64)>,
    /// The text of that object, if SQLcl quoted it as the only column of a result.
    unquoted: Option<String>,
    /// How many brackets of an array or of SQLcl's document are open.
    depth: usize,
    /// Whether the parser is in SQLcl's description of the columns.
    is_in_columns: bool,
    has_objects: bool,
    objects_since_feedback: u64,
    /// The error for unknown text before the first object. If an object follows, the text was a banner.
    banner: Option<Error>,
    pub read_bytes: u64,
}

impl<R: Read> SpoolParser<R> {
    pub(super) fn new(input: R, name: String, content: Content) -> Self {
        Self {
            input,
            name,
            content,
            buffer: Vec::new(),
            at: 0,
            line_number: 1,
            found: None,
            unquoted: None,
            depth: 0,
            is_in_columns: false,
            has_objects: false,
            objects_since_feedback: 0,
            banner: None,
            read_bytes: 0,
        }
    }

    /// `file:line` of the object that was found.
    pub(super) fn place(&self) -> String {
        format!("{}:{}", self.name, self.line_number)
    }

    /// Finds the next object without consuming it. Returns whether there is one.
    pub(super) fn peek(&mut self, end: Completeness) -> Result<bool> {
        let mut is_final = false;
        while self.found.is_none() {
            match self.step(is_final).map_err(|error| error.within(self.place()))? {
                Step::Skip(length) => {
                    self.line_number += line_ends(&self.buffer[self.at..][..length]);
                    self.at += length;
                }
                Step::Object(length) => self.note_object(length, line_ends(&self.buffer[self.at..][..length])),
                Step::Line(length) => self.note_object(length, 0),
                Step::NeedMore if is_final => return self.check_end().map(|()| false),
                Step::NeedMore if self.fill()? > 0 => {}
                Step::NeedMore if end == Completeness::Growing => return Ok(false),
                Step::NeedMore => is_final = true,
            }
        }
        Ok(true)
    }

    /// What `peek` found.
    pub(super) fn object(&self) -> &[u8] {
        match (&self.unquoted, &self.found) {
            (Some(text), _) => text.as_bytes(),
            (None, Some((range, _))) => &self.buffer[range.clone()],
            (None, None) => &[],
        }
    }

    pub(super) fn consume(&mut self) {
        if let Some((range, line_ends)) = self.found.take() {
            (self.at, self.unquoted) = (range.end, None);
            self.line_number += line_ends;
        }
    }

    /// Whether the input so far ends inside an object or an array.
    pub(super) fn is_midway(&self) -> bool {
        self.depth > 0 || self.buffer[self.at..].contains(&b'{')
    }

    fn note_object(&mut self, length: usize, line_ends: u64) {
        let range = self.at..self.at + length;
        let text = &self.buffer[range.clone()];
        // SQLcl's JSON format puts the text of a JSON_OBJECT into a string.
        if self.depth > 0 && memchr::memmem::find(text, b"\"{\\\"").is_some() {
            let columns = serde_json::from_slice::<BTreeMap<String, String>>(text).ok();
            self.unquoted = columns.filter(|it| it.len() == 1).and_then(|it| it.into_values().next());
        }
        self.found = Some((range, line_ends));
        (self.has_objects, self.banner) = (true, None);
        self.objects_since_feedback += 1;
    }

    fn check_end(&mut self) -> Result<()> {
        if self.depth > 0 {
            return Err(cut_short().within(self.place()));
        }
        self.banner.clone().map_or(Ok(()), Err)
    }

    /// Reads more input, and returns its length. The amount doubles for a long line, to keep rescanning cheap.
    fn fill(&mut self) -> Result<usize> {
        self.buffer.drain(..std::mem::take(&mut self.at));
        let held = self.buffer.len();
        if held >= LINE_BYTES_MAX {
            return Err(Error::failed("the line is longer than 64 MiB")
                .within(self.place())
                .fix("write one row a line"));
        }
        let usual = if self.read_bytes == 0 { READ_BYTES_MIN } else { READ_BYTES_USUAL };
        let wanted = held.max(usual).min(LINE_BYTES_MAX - held);
        self.buffer.reserve_exact(wanted);
        let read = self.input.by_ref().take(wanted as u64).read_to_end(&mut self.buffer);
        let length = read.context(|| format!("cannot read {}", self.name))?;
        self.read_bytes += length as u64;
        Ok(length)
    }

    /// Parses the next piece of the buffer. `is_final` means that no input follows the buffer.
    fn step(&mut self, is_final: bool) -> Result<Step> {
        let text = &self.buffer[self.at..];
        let blanks = text.len() - text.trim_ascii_start().len();
        let Some(&first) = text.first() else { return Ok(Step::NeedMore) };
        if blanks > 0 {
            return Ok(Step::Skip(blanks));
        }
        match (first, self.depth) {
            (b'{', _) => self.brace(is_final),
            (b'[', _) if self.depth > 0 || !client_text::is_prompt_at_front(text) => {
                self.depth += 1;
                Ok(Step::Skip(1))
            }
            (_, 0) if text.starts_with(BYTE_ORDER_MARK) => Ok(Step::Skip(BYTE_ORDER_MARK.len())),
            (_, 0) => self.client_line(is_final),
            (b',' | b':', _) => Ok(Step::Skip(1)),
            (b']' | b'}', _) => {
                self.depth -= 1;
                self.is_in_columns = false;
                Ok(Step::Skip(1))
            }
            _ => match WRAPPERS.into_iter().find(|key| text.starts_with(key)) {
                Some(key) => {
                    self.is_in_columns = key == COLUMNS;
                    Ok(Step::Skip(key.len()))
                }
                None if !is_final && !text.contains(&b'\n') => Ok(Step::NeedMore),
                None => Err(client_text::unexpected(first_line(text))),
            },
        }
    }

    fn brace(&mut self, is_final: bool) -> Result<Step> {
        let text = &self.buffer[self.at..];
        let inside = text[1..].trim_ascii_start();
        // An entry of tables.json also has the key "columns", but never at this depth.
        let is_wrapper = |key: &&[u8]| inside.starts_with(key) && (*key != COLUMNS || self.depth == 2);
        if WRAPPERS.iter().any(is_wrapper) {
            self.depth += 1;
            return Ok(Step::Skip(1));
        }
        if self.depth == 0 && self.content == Content::Rows {
            let line = memchr::memchr(b'\n', text).map(|end| text[..end].trim_ascii_end());
            if let Some(line) = line.filter(|line| line.ends_with(b"}")) {
                return Ok(Step::Line(line.len()));
            }
        }
        let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
        match values.next() {
            Some(Err(cause)) if cause.is_eof() && is_final => Err(cut_short()),
            Some(Err(cause)) if cause.is_eof() => Ok(Step::NeedMore),
            // More input is awaited, because a half-written number looks malformed.
            Some(Err(cause)) if !is_final && cause.line() as u64 > line_ends(text) => Ok(Step::NeedMore),
            Some(Err(_)) if first_line(text).contains(&0) => Err(client_text::not_utf8()),
            Some(Err(cause)) => Err(Error::failed(format!("malformed JSON, counting from here: {cause}"))
                .fix(format!("correct it or export it again; {WRAP_FIX}"))),
            _ if self.is_in_columns => Ok(Step::Skip(values.byte_offset())),
            _ => Ok(Step::Object(values.byte_offset())),
        }
    }

    fn client_line(&mut self, is_final: bool) -> Result<Step> {
        let text = &self.buffer[self.at..];
        let line = first_line(text);
        let rest = text.get(line.len() + 1..);
        if let Some(length) = client_text::prompts_before_json(line) {
            return Ok(Step::Skip(length));
        }
        if rest.is_none() && !is_final {
            return Ok(Step::NeedMore);
        }
        match client_text::classify(line, self.objects_since_feedback)? {
            Line::Known => {}
            Line::Feedback => (self.objects_since_feedback, self.banner) = (0, None),
            Line::Unknown if !self.has_objects => {
                let error = client_text::unexpected(line).within(self.place());
                self.banner.get_or_insert(error);
            }
            // A line with dashes below it is a column heading.
            Line::Unknown if rest.is_some_and(|rest| rest.starts_with(b"--")) => {}
            Line::Unknown if !is_final && rest.is_some_and(|rest| rest.len() < 2) => return Ok(Step::NeedMore),
            Line::Unknown => return Err(client_text::unexpected(line)),
        }
        Ok(Step::Skip(line.len()))
    }
}

fn first_line(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(b'\n', text).unwrap_or(text.len())]
}

fn line_ends(text: &[u8]) -> u64 {
    text.iter().filter(|byte| **byte == b'\n').count() as u64
}

pub(super) fn cut_short() -> Error {
    Error::failed("the file ends in the middle of its JSON")
        .fix("wait until it is written to its end, or copy it here again")
}
