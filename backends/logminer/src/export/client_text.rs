//! Recognizes the lines that SQL*Plus and SQLcl write around a query's result.

use redoferry_common::{Error, Result};

/// The beginnings of the lines that may follow a result, or stand between two results.
const KNOWN_BEGINNINGS: [&str; 13] = [
    "--",
    "Commit complete",
    "Disconnected from",
    "Elapsed:",
    "Enter value for",
    "PL/SQL ",
    "Session altered",
    "Version ",
    "With the ",
    "new ",
    "old ",
    // The next line has the error code, and stops capture.
    "ERROR",
    // Some Windows programs end a text file with this character.
    "\u{1a}",
];
/// "no rows selected", also in Chinese.
const NO_ROWS: [&str; 2] = ["no rows selected", "未选定行"];
const ERROR_PREFIXES: [&str; 5] = ["ORA-", "PLS-", "SP2-", "TNS-", "SQL Error"];
const FEEDBACK_BYTES_MAX: usize = 60;
const PROMPT_BYTES_MAX: usize = 80;

pub(super) enum Line {
    Known,
    /// "9 rows selected.", in any language.
    Feedback,
    Unknown,
}

/// Classifies a line that is not JSON, and fails if it shows missing rows. `rows` counts from the last feedback.
pub(super) fn classify(line: &[u8], rows: u64) -> Result<Line> {
    let text = String::from_utf8_lossy(line.trim_ascii());
    if is_error(&text) || holds_xid(line) && line.contains(&b'"') {
        return Err(unexpected(line));
    }
    let after_number = text.trim_start_matches(|it: char| it.is_ascii_digit());
    let is_echo = after_number.len() < text.len() && (after_number.starts_with("  ") || after_number.starts_with('*'));
    if is_echo || is_prompt_at_front(line) || KNOWN_BEGINNINGS.iter().any(|known| text.starts_with(known)) {
        return Ok(Line::Known);
    }
    let number = || text.chars().filter(char::is_ascii_digit).collect::<String>().parse::<u64>().ok();
    let is_feedback = text.ends_with(" rows selected.") || text.ends_with(" row selected.");
    match (text.len() <= FEEDBACK_BYTES_MAX).then(number).flatten() {
        Some(selected) if is_feedback && selected > rows => {
            Err(Error::failed(format!("{selected} rows were selected, but the file has only {rows}"))
                .fix("export this range again; if you split the file or took rows out yourself, delete this line"))
        }
        Some(selected) if is_feedback || selected == rows => Ok(Line::Feedback),
        _ if NO_ROWS.iter().any(|known| text.starts_with(known)) => Ok(Line::Feedback),
        _ if holds_xid(line) => Err(unexpected(line)),
        _ => Ok(Line::Unknown),
    }
}

/// Whether the text starts with `SQL>`, or with a custom prompt such as `SYS@ORCL>`.
pub(super) fn is_prompt_at_front(text: &[u8]) -> bool {
    text.iter().take(PROMPT_BYTES_MAX).find(|byte| b">{\"\n".contains(byte)) == Some(&b'>')
}

/// The length of the prompts in front of the first row. A client with piped input writes them on the row's line.
pub(super) fn prompts_before_json(line: &[u8]) -> Option<usize> {
    let length = memchr::memmem::find(line, b"{\"")?;
    let is_prompt = |word: &[u8]| word.ends_with(b">") || word.iter().all(u8::is_ascii_digit);
    line[..length].split(u8::is_ascii_whitespace).all(is_prompt).then_some(length)
}

/// Whether the text has a word of 16 hex digits, as every row has.
pub(super) fn holds_xid(text: &[u8]) -> bool {
    let mut words = text.split(|byte| !byte.is_ascii_alphanumeric());
    words.any(|word| word.len() == 16 && word.iter().all(u8::is_ascii_hexdigit))
}

fn is_error(text: &str) -> bool {
    let after_prompts = text.rsplit("> ").next().unwrap_or(text);
    ERROR_PREFIXES.iter().any(|prefix| text.starts_with(prefix) || after_prompts.starts_with(prefix))
}

/// The error for a line that does not belong in an export. Only a client's error is quoted, because any other line may
/// hold the values of excluded columns.
pub(super) fn unexpected(line: &[u8]) -> Error {
    let text = String::from_utf8_lossy(line.trim_ascii());
    if is_error(&text) {
        return Error::failed(format!("the export's query failed, so rows may be missing: {text:.200}"))
            .fix("remove the cause, and export this range again");
    }
    if line.contains(&0) {
        return not_utf8();
    }
    Error::failed("this line is neither a JSON object nor a known message of SQL*Plus or SQLcl")
        .fix("delete it if it is only a message; otherwise export again, with the script in docs/guides/exports.md")
}

pub(super) fn not_utf8() -> Error {
    Error::failed("the text is not UTF-8: it has zero bytes, as UTF-16 without a byte-order mark does")
        .fix("save the file as UTF-8; if a copy damaged it, copy it again")
}
