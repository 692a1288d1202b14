//! What version 1 stored about streams, their jobs and operators' requests.

use std::collections::{BTreeMap, BTreeSet};

use redoferry_common::{Key, KeyRange, TableSchema, Xid};
use serde::{Deserialize, Serialize};

use super::logminer::Layout;

frozen! {
    struct Progress { scn: u64, saved_at_unix_seconds: i64, current_at_unix_seconds: i64, open_transactions: u64,
        oldest_open: Vec<(Xid, i64)>, needed_logs: Vec<(u32, u64)>, #[serde(skip_serializing)] pub released_scn: u64,
        goal: Option<(u64, i64)> }
    struct Stop { message: String, fix: String }

    enum Request {
        Reload { policy: Option<String>, tables: Vec<String>, to: Option<String>, from_now: bool, given_by: String },
        Verify { policy: Option<String>, tables: Vec<String>, to: Option<String>, repair: bool },
        Mark,
        Mend { policy: Option<String>, to: Option<String>, from_now: bool, given_by: String },
    }
    enum Answer { Refused { message: String, fix: String }, Accepted { notes: Vec<String> },
        Marked { scn: u64, heads: Vec<(String, u64)> } }
    struct LoadProgress { audience: Option<String>, tables_done: u64, tables_total: u64, current_table: String,
        is_waiting: bool, rows_sent: u64, rows_estimated: u64, started_at_unix_seconds: i64, seconds_left: Option<u64> }
    struct Verification { request: u64, destination: String, repair: bool, is_finished: bool, was_cancelled: bool,
        is_unanswered: bool, rows_compared: u64, rows_estimated: u64, differing_count: u64, differing: Vec<Difference>,
        unrepaired_count: u64, not_compared: Vec<(String, String)>, finished_at_unix_seconds: Option<i64> }
    struct Difference { table: String, range: String, source_rows: u64, is_repaired: bool }
    struct Mending { request: u64, destination: String, stage: MendStage, rounds: u64, repaired_count: u64,
        not_compared: Vec<(String, String)> }
    enum MendStage { UnderWay, Done, GivenUp }

    struct Member { policy: String, id: u32, layout: Layout, phase: OldPhase, projection: Projection }
    enum OldPhase { Waiting { point: JoinPoint, then_load: bool }, Live, Suspended }
    struct JoinPoint { position: u64, transactions_met: u64 }
    struct Projection { key: Option<Vec<String>>, excluded: Vec<String>, rows: Vec<(String, Vec<String>)>, mirrors: bool,
        target: String }

    struct Jobs { running: Vec<Load>, owed: BTreeSet<u32>, waiting_since_unix_seconds: Option<i64>,
        newest_chunks: BTreeMap<u32, u64>, heartbeats: Vec<Reading>, verifiers: BTreeMap<String, Verifier>,
        answered_requests: BTreeMap<String, AnsweredRequest>, mends: BTreeMap<String, Mend>, routed: Option<Vec<String>>,
        joining: BTreeSet<String>, aborted: AbortedLoads, missed_abort_entries: BTreeMap<String, u64> }
    struct Load { id: u64, audience: Option<String>, passed_by: Vec<String>, pending: Vec<Pending>, tables_done: u64,
        rows_of_done_tables: u64, started_at_unix_seconds: i64, pace: Pace }
    struct Pending { table: u32, name: String, unsent: KeyRange, rows_sent: u64, rows_estimated: Option<u64> }
    struct Pace { weight: u64, in_flight: Vec<Burst> }
    struct Burst { last_entry: u64, weight: u64, sent_at_unix_millis: i64 }
    struct AbortedLoads { newest_entries: BTreeMap<Option<String>, u64> }
    struct Reading { position: u64 }
    struct AnsweredRequest { rows: Vec<(u32, Key)>, last_entry: u64, at_unix_millis: i64 }
    struct Mend { summary: Mending, step: MendStep }
    enum MendStep { Beginning, Comparing { first_entry: u64 }, Ending { entry: u64 } }
    struct Verifier { summary: Verification, names: BTreeMap<u32, String>, is_estimated: bool, tasks: Vec<(u32, Task)>,
        unanswered: Vec<SentDigests>, pace: Pace }
    enum Task {
        Compare { ranges: Vec<KeyRange>, granularity: Granularity },
        Repair { unsent: Vec<KeyRange>, bad_ranges: Vec<BadRange>, attempt: u8 },
        Confirm { bad_ranges: Vec<BadRange>, attempt: u8 },
    }
    struct SentDigests { entry: u64, table: u32, question: Question }
    enum Question { Compared { parts: Vec<RangeCount>, granularity: Granularity },
        Repaired { bad_ranges: Vec<BadRange>, attempt: u8 } }
    struct RangeCount { range: KeyRange, rows: u64 }
    struct Granularity { rows_per_part: u64, is_first: bool }
    struct BadRange { range: KeyRange, listed_at: u64 }

    // These are arranged otherwise in version 2.
    struct PublishedTable { policy: String, id: u32, schema: TableSchema, phase: Phase, projection: Projection }
    enum Phase { Waiting(JoinPoint), WaitingForLoad(JoinPoint), Live, Suspended }
    struct TableSync { loads: LoadQueue, destinations: BTreeMap<String, Destination>, routed: Option<Vec<String>>,
        heartbeats: Vec<Reading> }
    struct LoadQueue { running: Vec<Load>, owed: BTreeSet<u32>, waiting_since_unix_seconds: Option<i64>,
        newest_chunks: BTreeMap<u32, u64>, aborted: AbortedLoads }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Destination {
    is_joining: bool,
    verifier: Option<Verifier>,
    mend: Option<Mend>,
    answered_request: Option<AnsweredRequest>,
    missed_abort_entry: u64,
}

impl Member {
    pub fn converted(self) -> PublishedTable {
        let phase = match self.phase {
            OldPhase::Waiting { point, then_load: true } => Phase::WaitingForLoad(point),
            OldPhase::Waiting { point, then_load: false } => Phase::Waiting(point),
            OldPhase::Live => Phase::Live,
            OldPhase::Suspended => Phase::Suspended,
        };
        let Self { policy, id, layout, projection, .. } = self;
        PublishedTable { policy, id, schema: layout.schema(), phase, projection }
    }
}

impl Jobs {
    pub fn converted(self) -> TableSync {
        let Self { running, owed, waiting_since_unix_seconds, newest_chunks, aborted, routed, heartbeats, .. } = self;
        let mut all = BTreeMap::<String, Destination>::new();
        self.joining.into_iter().for_each(|to| all.entry(to).or_default().is_joining = true);
        self.verifiers.into_iter().for_each(|(to, it)| all.entry(to).or_default().verifier = Some(it));
        self.mends.into_iter().for_each(|(to, it)| all.entry(to).or_default().mend = Some(it));
        self.answered_requests.into_iter().for_each(|(to, it)| all.entry(to).or_default().answered_request = Some(it));
        self.missed_abort_entries.into_iter().for_each(|(to, it)| all.entry(to).or_default().missed_abort_entry = it);
        let loads = LoadQueue { running, owed, waiting_since_unix_seconds, newest_chunks, aborted };
        TableSync { loads, destinations: all, routed, heartbeats }
    }
}
