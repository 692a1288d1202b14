//! What one policy makes of each change in a transaction.

use redoferry_common::{Change, Commit, LogPosition, Op, Result, TableId};
use redoferry_oracle::Session;

use super::fold::{Step, StepKind, overlaid};
use super::moves::Moves;
use super::reborrow;
use super::stream::Stream;
use crate::sql::RowOp;
use crate::store::Store;

impl Stream {
    pub(super) fn take(&mut self, step: Step, can_reselect: bool, store: &mut Store) -> Result<()> {
        let Some(view) = self.views.get(&step.table) else { return Ok(()) };
        self.letter_cases.see(step.table, step.before.iter().chain(&step.set));
        let Some(Step { table, rowid, statement_op, kind, before, set }) = self.handovers.follow(view, step)? else {
            return Ok(());
        };
        let is_wanted = match statement_op {
            RowOp::Insert => view.operations.insert,
            RowOp::Update => view.operations.update,
            RowOp::Delete => view.operations.delete,
        };
        let commit_scn = self.writer.commit_scn();
        let mut send = |op, key, set| {
            let change = Change { table, op, key, set };
            if let Some(touch) = self.moves.follow(view, rowid, &change)? {
                self.writer.add_change(touch, store)?;
            }
            self.writer.add_change(change, store)
        };
        let op = match kind {
            StepKind::Change(op) => op,
            StepKind::Reselect { .. } if !is_wanted || !view.admits(&before) => return Ok(()),
            StepKind::Reselect { columns, is_required } => {
                return self.reselects.ask(view, rowid, view.key_from(before), columns, is_required, can_reselect);
            }
        };
        if op == Op::Insert {
            if !is_wanted || !view.admits(&set) {
                return Ok(());
            }
            let mut set = view.project(set);
            view.fill_required_lobs(&mut set);
            return send(op, Vec::new(), set);
        }
        let after = (op == Op::Update && !view.filter.is_empty()).then(|| overlaid(&before, &set));
        let (was_in, is_in) = (view.admits(&before), view.admits(after.as_ref().unwrap_or(&before)));
        let op = if was_in && !is_in { Op::Delete } else { op };
        let is_replaced = was_in && self.reselects.follow(view, rowid, op, &before, &set);
        match (op, after) {
            _ if is_replaced || !is_wanted || !was_in && !is_in => Ok(()),
            (Op::Delete, _) => send(op, view.key_from(before), Vec::new()),
            (_, Some(after)) if !was_in => {
                let (key, mut row) = (view.key_of(&after), view.project(after));
                let absent = view
                    .schema
                    .columns
                    .iter()
                    .map(|column| column.id)
                    .filter(|id| row.iter().all(|it| it.column != *id));
                self.reselects.ask(view, rowid, key, absent.collect(), true, can_reselect)?;
                view.fill_required_lobs(&mut row);
                send(Op::Insert, Vec::new(), row)
            }
            _ => match view.project(set) {
                set if set.is_empty() => Ok(()),
                set => {
                    let change = Change { table, op, key: view.key_from(before), set };
                    // The destination may lack the row, if it comes from beyond the load frontier.
                    if change.moves_row(&view.schema) && self.jobs.is_partly_loaded(table, LogPosition(commit_scn)) {
                        let key = view.key_of(&overlaid(&change.key, &change.set));
                        let columns = view.schema.columns.iter().map(|column| column.id).collect();
                        self.reselects.ask(view, rowid, key, columns, true, can_reselect)?;
                    }
                    send(op, change.key, change.set)
                }
            },
        }
    }

    pub(super) fn finish_transaction(
        &mut self,
        commit: Commit,
        tables: &[TableId],
        mut session: Option<&mut dyn Session>,
        store: &mut Store,
    ) -> Result<()> {
        if let Some(session) = reborrow(&mut session) {
            self.reselects
                .run(session, commit.position, &self.views, &mut |change| self.writer.add_change(change, store))?;
        }
        self.moves = Moves::default();
        self.hand_over(commit, reborrow(&mut session), store)?;
        self.writer.end_transaction(self.logs(tables, |operations| operations.commit), store)?;
        self.pass_on_taken_rows(commit, session, store)
    }
}
