//! Parses the expression after DEFAULT.

use super::lexer::{Token, narrowed};
use super::model::ColumnDefault;
use super::tokens::Tokens;
use crate::sql::scanner::Parsed;

pub(super) fn column_default(input: &mut Tokens) -> Parsed<ColumnDefault> {
    let mut ahead = *input;
    skip_expression(input)?;
    Ok(constant(&mut ahead).filter(|_| ahead.offset() == input.offset()).unwrap_or(ColumnDefault::Computed))
}

/// Parses a literal, in any number of brackets.
fn constant(input: &mut Tokens) -> Option<ColumnDefault> {
    let brackets = std::iter::from_fn(|| input.accept("(").then_some(())).count();
    let sign = if input.is_at("-") { "-" } else { "" };
    let has_sign = (input.is_at("-") || input.is_at("+")) && input.try_skip();
    let first = input.next;
    let constant = match first {
        Token::Number(digits) => {
            input.try_skip().then(|| ColumnDefault::Number(format!("{sign}{}", narrowed(digits))))?
        }
        _ if has_sign => return None,
        _ if input.accept("null") => ColumnDefault::Null,
        _ if input.accept("empty_clob|empty_blob ( )") => ColumnDefault::EmptyLob,
        _ if input.accept("date") => ColumnDefault::Date(text(input)?),
        _ if input.accept("interval") => {
            ColumnDefault::YearToMonth(text(input).filter(|_| input.accept("year ()? to month"))?)
        }
        _ => ColumnDefault::Text(text(input)?),
    };
    (0..brackets).all(|_| input.accept(")")).then_some(constant)
}

/// Parses a string. `None` also for a string that lost characters in a character set conversion.
fn text(input: &mut Tokens) -> Option<String> {
    let text = match input.take() {
        Token::Text(text) => text.replace("''", "'"),
        Token::RawText(text) => text.to_owned(),
        _ => return None,
    };
    Some(text).filter(|text| !text.contains(char::REPLACEMENT_CHARACTER))
}

/// Skips operands and the operators between them.
fn skip_expression(input: &mut Tokens) -> Parsed<()> {
    let is_at_any = |input: &Tokens, symbols: &[&str]| symbols.iter().any(|symbol| input.is_at(symbol));
    loop {
        while is_at_any(input, &["+", "-"]) {
            input.take();
        }
        if input.accept("case") {
            skip_case(input)?;
        } else if !(input.accept("interval TEXT NAME ()? to+NAME? ()?")
            || input.accept("date|timestamp+TEXT TEXT?")
            || input.accept("NUMBER|TEXT|null|()")
            || input.accept("NAME .+NAME? ()?"))
        {
            return input.expected("a default value");
        }
        input.accept("at local");
        if !input.accept("at time zone") {
            if !is_at_any(input, &["+", "-", "*", "/", "|"]) || input.is_finished() {
                return Ok(());
            }
            // Only `||` is two symbols.
            if input.take() == Token::Symbol('|') {
                input.take();
            }
        }
    }
}

fn skip_case(input: &mut Tokens) -> Parsed<()> {
    let mut depth = 1_usize;
    while depth > 0 {
        depth = depth + usize::from(input.is_at("case")) - usize::from(input.is_at("end"));
        if !input.try_skip() {
            return input.expected("`end`");
        }
    }
    Ok(())
}
