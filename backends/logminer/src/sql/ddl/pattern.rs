//! The notation in which the known phrases of DDL are listed.
//!
//! A pattern is a row of elements with blanks between them, and a list has one pattern on each line.
//!
//! | Element | Matches |
//! |---|---|
//! | `storage`, `,` | that keyword or symbol |
//! | `a\|b+c` | `a`, or else `b` followed by `c` |
//! | `a?` | `a` if it is there |
//! | `()` | a bracket and all that is in it |
//! | `NAME` | a name, perhaps qualified |
//! | `LABEL` | a name that may be left out, and so is no word that starts a clause |
//! | `PARTS` | one or more partitions, each by name or by `FOR (…)` |
//! | `NUMBER`, `TEXT` | a number or size, a string |

use super::phrases::{MAINTENANCE, PROPERTIES, RESERVED};
use super::tokens::{Token, Tokens};
use crate::sql::Parsed;

impl Tokens<'_> {
    /// Takes all of a pattern, or nothing.
    pub(super) fn accept(&mut self, pattern: &str) -> bool {
        let mut ahead = *self;
        let is_found = pattern.split_ascii_whitespace().all(|element| {
            let choices = element.strip_suffix('?').unwrap_or(element);
            choices.split('|').any(|choice| ahead.accept_choice(choice)) || choices != element
        });
        if is_found {
            *self = ahead;
        }
        is_found
    }

    pub(super) fn expect(&mut self, pattern: &str) -> Parsed<()> {
        if self.accept(pattern) { Ok(()) } else { self.expected(&format!("`{pattern}`")) }
    }

    pub(super) fn sees(mut self, pattern: &str) -> bool {
        self.accept(pattern)
    }

    /// Takes the longest match among the patterns of these lists.
    pub(super) fn accept_listed(&mut self, lists: &[&str]) -> bool {
        let start = *self;
        for pattern in lists.iter().flat_map(|list| list.lines()) {
            let mut ahead = start;
            if ahead.accept(pattern) && ahead.offset() > self.offset() {
                *self = ahead;
            }
        }
        self.offset() > start.offset()
    }

    /// The place behind the first match of a pattern outside brackets.
    pub(super) fn find(mut self, pattern: &str) -> Option<Self> {
        while !self.accept(pattern) {
            self.skip().then_some(())?;
        }
        Some(self)
    }

    pub(super) fn is_at_name(&self) -> bool {
        matches!(self.next, Token::Word(_) | Token::Quoted(_))
            && !RESERVED.split_ascii_whitespace().any(|word| self.is_at(word))
    }

    fn accept_choice(&mut self, choice: &str) -> bool {
        let mut ahead = *self;
        let is_found = choice.split('+').all(|item| ahead.take_item(item));
        if is_found {
            *self = ahead;
        }
        is_found
    }

    fn take_item(&mut self, item: &str) -> bool {
        match item {
            "()" => self.is_at("(") && self.skip(),
            "NAME" => self.is_at_name() && self.qualified().is_ok(),
            "LABEL" => !self.is_at_clause() && self.take_item("NAME"),
            "PARTS" => {
                let is_found = self.accept("for+()|NAME");
                while is_found && self.accept(",|to for+()|NAME") {}
                is_found
            }
            "NUMBER" => matches!(self.take(), Token::Number(_)),
            "TEXT" => matches!(self.take(), Token::Text(..)),
            _ => self.is_at(item) && self.take() != Token::End,
        }
    }

    fn is_at_clause(&self) -> bool {
        let openings = PROPERTIES.lines().chain(MAINTENANCE.lines()).filter_map(|line| line.split_whitespace().next());
        openings.flat_map(|choices| choices.split('|')).any(|word| self.is_at(word))
    }
}
