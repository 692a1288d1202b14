//! Refuses characters that the target's character set lacks. Oracle would silently turn them into `?`.

use foldhash::HashSet;
use redoferry_common::{Column, Error, Result, Value};

use crate::{Session, catalog};

/// Keeps one bind within 4000 bytes.
const CHARACTERS_AT_ONCE: usize = 500;

pub(super) fn is_unicode(character_set: &str) -> bool {
    matches!(character_set, "AL32UTF8" | "UTF8")
}

pub(super) struct CharsetCheck {
    pub character_set: String,
    known: HashSet<char>,
}

impl CharsetCheck {
    pub(super) fn read(session: &mut dyn Session) -> Result<Self> {
        Ok(Self { character_set: catalog::character_set(session)?, known: HashSet::default() })
    }

    /// Sends each new character there and back once.
    pub(super) fn check(&mut self, session: &mut dyn Session, column: &Column, value: &Value) -> Result<()> {
        let Value::Text(text) = value else { return Ok(()) };
        if is_unicode(&self.character_set) || column.column_type.kind.is_national() {
            return Ok(());
        }
        let new: HashSet<_> = text.chars().filter(|it| !it.is_ascii() && !self.known.contains(it)).collect();
        let mut new = Vec::from_iter(new);
        new.sort_unstable();
        for asked in new.chunks(CHARACTERS_AT_ONCE) {
            let answer = session.one_row("SELECT :1 FROM DUAL", &[String::from_iter(asked).as_str().into()])?;
            let mut answered = answer.text(0).chars();
            if let Some(lost) = asked.iter().find(|sent| answered.next() != Some(**sent)) {
                let (code, set) = (u32::from(*lost), &self.character_set);
                return Err(Error::failed(format!(
                    "{} holds {lost} (U+{code:04X}), which the target's {set} lacks",
                    column.name
                ))
                .fix("make the column an NVARCHAR2 or NCLOB at the target; the stream goes on by itself"));
            }
            self.known.extend(asked);
        }
        Ok(())
    }
}
