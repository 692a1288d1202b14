//! The statements that a target's table needs, which are run or left to the DBA.

use redoferry_common::{Error, Result, printable};

use crate::session::Session;

/// How the target differs, and the statement that ends that.
pub(super) struct Step {
    pub cause: String,
    pub statement: String,
    pub is_allowed: bool,
}

/// Runs the steps if the policy allows all of them. Otherwise the error has them for the DBA to run.
pub(super) fn take(session: &mut Session, steps: Vec<Step>) -> Result<()> {
    if let Some(error) = refusal(&steps) {
        return Err(error);
    }
    for Step { statement, .. } in &steps {
        // A table can't be altered while checks of its rows are put off.
        let outcome = session.run(&format!("SET CONSTRAINTS ALL IMMEDIATE; {statement}; SET CONSTRAINTS ALL DEFERRED"));
        outcome.map_err(|error| match error.class() {
            redoferry_common::Class::Transient => error,
            _ => Error::failed(format!("cannot run {statement}: {}", error.message())).fix(by_hand(&steps)),
        })?;
        tracing::info!("ran at the target: {}", printable(statement));
    }
    Ok(())
}

pub(super) fn refusal(steps: &[Step]) -> Option<Error> {
    let causes = Vec::from_iter(steps.iter().map(|step| step.cause.as_str())).join("; ");
    steps.iter().any(|step| !step.is_allowed).then(|| Error::failed(causes).fix(by_hand(steps)))
}

fn by_hand(steps: &[Step]) -> String {
    let statements = Vec::from_iter(steps.iter().map(|step| step.statement.as_str())).join("; ");
    format!("the stream goes on by itself after this at the target: {statements};")
}
