//! Carrying out an operator's request to verify, mend or reload.

use std::collections::BTreeSet;

use redoferry_common::config::{Config, Start};
use redoferry_common::{Error, Result, TableId};

use super::state::{State, Stop};
use crate::progress::Progress;
use crate::publish::requests::{self as streams, MendScope};
use crate::publish::{Context, Occasion};
use crate::requests::Request;
use crate::selection::Selection;
use crate::source::{Source, rule_in};
use crate::sync::Mode;

/// Refuses a task that reads tables, if the source has none.
pub(super) fn require_tables(source: &dyn Source, task: &str, fix: &str) -> Result<()> {
    match source.can_read_tables() {
        true => Ok(()),
        false => Err(Error::usage(format!("{task} reads the source's tables, and an export has none")).fix(fix)),
    }
}

/// `stop` is what capture is stopped by, if anything. Returns notes for the operator.
pub(super) fn carry_out(
    id: u64,
    request: Request,
    stop: Option<&Stop>,
    state: &mut State,
    context: &mut Context,
) -> Result<Vec<String>> {
    let (task, policy, tables, to, from_now) = match &request {
        Request::Mark => return Ok(Vec::new()),
        Request::Verify { policy, tables, to, .. } => ("verifying", policy, &tables[..], to, false),
        Request::Mend { policy, to, from_now, .. } => ("mending", policy, &[][..], to, *from_now),
        Request::Reload { policy, tables, to, from_now, .. } => ("a reload", policy, &tables[..], to, *from_now),
    };
    require_tables(context.source, task, "run it on a node whose source is a database")?;
    if from_now && (policy.is_some() || !tables.is_empty() || to.is_some()) {
        return Err(Error::usage("starting again from now leaves a hole in every stream of this node")
            .fix("give --from-now without --policy, --table and --to"));
    }
    let selection = &Selection::new(&state.config, policy.as_deref(), tables, to.as_deref())?;
    let may_delete_rows = !matches!(request, Request::Verify { repair: false, .. });
    let is_unsafe =
        may_delete_rows && streams::guard_lost_handovers(&state.publisher, selection, &context.store.outbox)?;
    let mut reread = if from_now { start_again(selection, state, context)? } else { BTreeSet::new() };
    let stop = stop.filter(|_| !from_now);
    match &request {
        Request::Mend { given_by, .. } => {
            stop.map_or(Ok(()), |stop| Err(stop.refusal("nothing can be mended while capture is stopped")))?;
            let scope = if from_now || to.is_some() { MendScope::All } else { MendScope::Stuck };
            streams::mend(&mut state.publisher, id, selection, scope, given_by, context)
        }
        Request::Reload { given_by, .. } => {
            if let Some(stop) = stop {
                reread = get_past(stop, selection, state, context)?;
            }
            streams::reload(&mut state.publisher, selection, &reread, given_by, context)
        }
        Request::Verify { .. } | Request::Mark => {
            let mode = if may_delete_rows && !is_unsafe { Mode::Repair } else { Mode::Compare };
            streams::verify(&mut state.publisher, id, selection, mode, context).map(|()| Vec::new())
        }
    }
}

/// Gives up the position and every open transaction. Returns the tables, which were all looked up again.
fn start_again(selection: &Selection, state: &mut State, context: &mut Context) -> Result<BTreeSet<TableId>> {
    let mut config = Config::clone(&state.config);
    config.capture.start = Start::Now;
    context.published = context.source.start(&config, context.store)?;
    state.progress = Progress { scn: context.published, ..Progress::default() };
    reread(selection, Occasion::Start, state, context)
}

/// Has the source pass over the selected tables' changes up to now, and returns those tables.
fn get_past(stop: &Stop, selection: &Selection, state: &mut State, context: &mut Context) -> Result<BTreeSet<TableId>> {
    // The tables would be emptied, and stay empty.
    if stop.is_log_lost {
        return Err(stop.refusal("capture is stopped, and reloading tables won't get it going"));
    }
    if selection.to.is_some() {
        return Err(Error::failed("capture is stopped, so a reload passes over changes that every destination lacks")
            .fix("leave out --to, or get capture going first"));
    }
    reread(selection, Occasion::UnderWay, state, context)
}

fn reread(
    selection: &Selection,
    occasion: Occasion,
    state: &mut State,
    context: &mut Context,
) -> Result<BTreeSet<TableId>> {
    let policies = || state.config.captured_policies().filter(|policy| selection.takes_policy(policy));
    let rules = Vec::from_iter(policies().flat_map(|it| &it.tables).filter(|rule| selection.may_meet(&rule.pattern)));
    let is_selected = |name: &_| selection.takes(name) && policies().any(|policy| rule_in(policy, name).is_some());
    let tables = context.source.reread(&rules, &is_selected)?;
    streams::take_in_again(&mut state.publisher, &tables, occasion, context.source)?;
    Ok(tables.iter().map(|it| it.table.id).collect())
}
