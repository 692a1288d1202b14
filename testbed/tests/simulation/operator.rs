//! What an operator asks of an origin. Each function takes a route's index.

use redoferry_capture::{MendStage, Request};
use redoferry_common::DriftRemedy;
use redoferry_queue::Attachment;

use crate::cluster::Cluster;
use crate::simulator::NODES;

pub(crate) const INBOX_RESTORES: &str = "inboxes lost or restored";

/// Makes a request from the names of the policy and of the destination.
type Command = fn(Option<String>, Option<String>) -> Request;

pub(crate) const RELOAD: Command =
    |policy, to| Request::Reload { policy, tables: Vec::new(), to, from_now: false, given_by: "dba".to_owned() };
pub(crate) const RELOAD_EVERYWHERE: Command = |policy, _| RELOAD(policy, None);
pub(crate) const REPAIR: Command = |policy, to| Request::Verify { policy, tables: Vec::new(), to, repair: true };
const MEND: Command = |policy, to| Request::Mend { policy, to, from_now: false, given_by: "dba".to_owned() };

pub(crate) fn request(cluster: &Cluster, index: usize, event: &'static str, command: Command) {
    let (route, policy) = cluster.topology.route(index);
    let request = command(Some(policy.name.to_owned()), Some(NODES[route.to].to_owned()));
    cluster.sim.count(event, &request);
    cluster.topology.outbox(policy.origin).add_request(&request).unwrap();
}

pub(crate) fn detach(cluster: &mut Cluster, index: usize) {
    let (route, policy) = cluster.topology.route(index);
    let outbox = cluster.topology.outbox(policy.origin);
    let Some(stream) = outbox.stream(policy.name).unwrap() else { return };
    cluster.sim.count("detachments", cluster.topology.describe(route));
    outbox.detach(&stream, NODES[route.to], "dba").unwrap();
    cluster.checkers[index].may_need_mending = true;
}

/// Does what the origin's status asks for. A stop that no earlier fault explains is left alone, and fails the run.
pub(crate) fn follow_status(cluster: &mut Cluster, index: usize) {
    let (route, policy) = cluster.topology.route(index);
    let (outbox, to) = (cluster.topology.outbox(policy.origin), NODES[route.to]);
    let Some(stream) = outbox.stream(policy.name).unwrap() else { return };
    let (delivery, checker) = (outbox.delivery(stream.id, to).unwrap(), &mut cluster.checkers[index]);
    // An order is confirmed once it is in the inbox, and is lost with the inbox.
    let may_lack_order = cluster.sim.total(INBOX_RESTORES) > 0;
    checker.may_need_mending |= may_lack_order && matches!(delivery.attachment, Attachment::Resetting { .. });
    let (report, mends) = (&delivery.receipt.report, redoferry_capture::mendings(&outbox, policy.name).unwrap());
    // A destination that jumps to the head as it joins may have rows from earlier entries, and is then only compared.
    checker.may_have_drifted |= report.drifts().any(|drift| drift.message.ends_with("has missed changes"));
    if !checker.may_need_mending && !checker.may_have_drifted {
        return;
    }
    let is_held = report.failure.as_ref().is_some_and(|failure| failure.entry > 0);
    // Disabling a policy or withdrawing a route makes the origin forget its mends.
    let is_forgotten =
        report.is_mending && !mends.iter().any(|it| it.destination == to && it.stage == MendStage::UnderWay);
    if delivery.obstacle(&stream).is_some() || is_held || is_forgotten || report.is_detached {
        let (event, command) = if cluster.sim.one_in(3) { ("reloads to recover", RELOAD) } else { ("mends", MEND) };
        return request(cluster, index, event, command);
    }
    // A difference that no doubt explains is only reported, and status then asks for `verify --repair`.
    let verifications = redoferry_capture::verifications(&outbox, policy.name).unwrap();
    let is_repairing = verifications.iter().any(|it| it.destination == to && it.repair && !it.is_finished);
    if !is_repairing && report.drifts().any(|drift| drift.remedy == DriftRemedy::Repair) {
        request(cluster, index, "repairs that status asks for", REPAIR);
    }
}
