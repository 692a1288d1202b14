//! The tokens of DDL, which redo keeps exactly as a person typed it.

use redoferry_common::config::upper_case;

use crate::sql::{ITEMS_MAX, Parsed};

/// Oracle's own limit is 128 bytes.
const NAME_CHARACTERS_MAX: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// A keyword or an unquoted name.
    Word(&'a str),
    Quoted(&'a str),
    /// The content of a string, and whether its quotes are doubled.
    Text(&'a str, bool),
    /// With any letters behind it, as in `64K`.
    Number(&'a str),
    Symbol(char),
    /// A quote or comment that is never closed, or a name whose characters were lost.
    Broken,
    End,
}

/// A place in a statement. Tokens are read as they are needed, so a PL/SQL body or a password is never looked at.
#[derive(Clone, Copy)]
pub(super) struct Tokens<'a> {
    text: &'a str,
    /// The byte offsets of the next token.
    start: usize,
    end: usize,
    pub next: Token<'a>,
}

/// Oracle takes the full-width forms of East Asian keyboards for their ASCII ones, except inside names and strings.
fn narrow(character: char) -> char {
    match character {
        '！'..='～' => char::from((u32::from(character) - 0xFEE0) as u8),
        _ => character,
    }
}

pub(super) fn narrowed(text: &str) -> String {
    text.chars().map(narrow).collect()
}

fn is_blank(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\0' | '\u{FEFF}')
}

fn is_in_word(character: char) -> bool {
    match narrow(character) {
        ascii if ascii.is_ascii() => ascii.is_ascii_alphanumeric() || matches!(ascii, '_' | '$' | '#'),
        other => !is_blank(other),
    }
}

fn length_while(text: &str, mut belongs: impl FnMut(char) -> bool) -> usize {
    text.find(|character| !belongs(character)).unwrap_or(text.len())
}

/// The token at the start of `text`, and its length. `None` if it is broken.
fn first_token(text: &str) -> Option<(Token<'_>, usize)> {
    let is_whole =
        |name: &&str| !name.contains(char::REPLACEMENT_CHARACTER) && name.chars().nth(NAME_CHARACTERS_MAX).is_none();
    let mut leading = text.chars().map(narrow);
    Some(match (text.as_bytes(), leading.next(), leading.next()) {
        (_, None, _) => (Token::End, 0),
        ([b'\'', ..], ..) => string(text, 1)?,
        ([b'n' | b'N', b'\'', ..], ..) => string(text, 2)?,
        ([b'q' | b'Q', b'\'', ..], ..) => q_string(text, 2)?,
        ([b'n' | b'N', b'q' | b'Q', b'\'', ..], ..) => q_string(text, 3)?,
        ([b'"', ..], ..) => {
            let name = Some(text[1..].split_once('"')?.0).filter(is_whole)?;
            (Token::Quoted(name), name.len() + 2)
        }
        ([b'/', b'*', ..], ..) | (_, Some('\'' | '"'), _) => return None,
        (_, Some('0'..='9'), _) | (_, Some('.'), Some('0'..='9')) => {
            let mut previous = ' ';
            let length = length_while(text, |character| {
                let (before, it) = (std::mem::replace(&mut previous, narrow(character)), narrow(character));
                it.is_ascii_alphanumeric() || it == '.' || matches!((before, it), ('e' | 'E', '+' | '-'))
            });
            (Token::Number(&text[..length]), length)
        }
        (_, Some(first), _) if is_in_word(first) => {
            let word = Some(&text[..length_while(text, is_in_word)]).filter(is_whole)?;
            (Token::Word(word), word.len())
        }
        (_, Some(symbol), _) => (Token::Symbol(symbol), text.chars().next()?.len_utf8()),
    })
}

fn string(text: &str, start: usize) -> Option<(Token<'_>, usize)> {
    let mut end = start;
    loop {
        end += text[end..].find('\'')?;
        if !text[end + 1..].starts_with('\'') {
            return Some((Token::Text(&text[start..end], true), end + 1));
        }
        end += 2;
    }
}

/// Such as `q'[it's]'`.
fn q_string(text: &str, start: usize) -> Option<(Token<'_>, usize)> {
    let opening = text[start..].chars().next()?;
    let closing = "[{(<".find(opening).map_or(opening, |index| char::from(b"]})>"[index]));
    let (content, rest) = text[start + opening.len_utf8()..].split_once(&format!("{closing}'"))?;
    Some((Token::Text(content, false), text.len() - rest.len()))
}

impl<'a> Tokens<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let mut tokens = Self { text, start: 0, end: 0, next: Token::End };
        tokens.take();
        tokens
    }

    /// Moves on by one token. A broken one is never passed.
    pub(super) fn take(&mut self) -> Token<'a> {
        let mut rest = self.text[self.end..].trim_start_matches(is_blank);
        while let Some((_, after)) = match rest.as_bytes() {
            [b'-', b'-', ..] => rest.split_once('\n').or(Some(("", ""))),
            [b'/', b'*', ..] => rest[2..].split_once("*/"),
            _ => None,
        } {
            rest = after.trim_start_matches(is_blank);
        }
        let (next, length) = first_token(rest).unwrap_or((Token::Broken, 0));
        self.start = self.text.len() - rest.len();
        self.end = self.start + length;
        std::mem::replace(&mut self.next, next)
    }

    pub(super) fn offset(&self) -> usize {
        self.start
    }

    /// It never quotes the text, which may hold a password.
    pub(super) fn expected<T>(&self, what: &str) -> Parsed<T> {
        Err(format!("expected {what} at byte {}", self.start))
    }

    pub(super) fn limit(&self, count: usize) -> Parsed<()> {
        if count <= ITEMS_MAX { Ok(()) } else { self.expected(&format!("a list of at most {ITEMS_MAX} items")) }
    }

    /// Whether the next token is this symbol, or this keyword, which is given in lower case.
    pub(super) fn is_at(&self, expected: &str) -> bool {
        match self.next {
            Token::Word(word) => word.chars().map(|it| narrow(it).to_ascii_lowercase()).eq(expected.chars()),
            Token::Symbol(symbol) => expected.chars().eq([symbol]),
            _ => false,
        }
    }

    /// Quoted and kept as it is, or unquoted and folded to upper case.
    pub(super) fn name(&mut self) -> Parsed<String> {
        let name = match self.next {
            Token::Word(word) => upper_case(word),
            Token::Quoted(name) if !name.is_empty() => name.to_owned(),
            _ => return self.expected("a name"),
        };
        self.take();
        Ok(name)
    }

    /// `name` or `qualifier.name`.
    pub(super) fn qualified(&mut self) -> Parsed<(Option<String>, String)> {
        let first = self.name()?;
        if self.accept(".") { Ok((Some(first), self.name()?)) } else { Ok((None, first)) }
    }

    /// Passes one token, or one whole bracket, and says whether it could. Nesting is counted, not recursed into.
    pub(super) fn skip(&mut self) -> bool {
        let mut depth = 0_usize;
        loop {
            match self.take() {
                Token::End | Token::Broken => return false,
                Token::Symbol('(') => depth += 1,
                Token::Symbol(')') => depth = depth.saturating_sub(1),
                _ => {}
            }
            if depth == 0 {
                return true;
            }
        }
    }

    /// The text between this place and a later one, without comments and in ASCII where it is full-width.
    pub(super) fn words_before(mut self, later: &Self) -> String {
        let mut words = Vec::new();
        while self.start < later.start && words.len() < ITEMS_MAX {
            words.push(narrowed(&self.text[self.start..self.end]));
            self.take();
        }
        words.join(" ")
    }

    /// Whether nothing but a closing `;` or `/` is left.
    pub(super) fn is_finished(mut self) -> bool {
        self.accept(";? /?") && self.next == Token::End
    }

    pub(super) fn expect_end(&self) -> Parsed<()> {
        if self.is_finished() { Ok(()) } else { self.expected("a known clause or the end") }
    }
}
