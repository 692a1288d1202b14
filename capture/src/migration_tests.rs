//! Today's stored types read whatever the migration makes of version 1's.

// The testbed itself would bring a database backend into this crate's tree.
#[path = "../../testbed/src/samples.rs"]
#[allow(unreachable_pub)]
mod samples;

use std::convert::identity;

use redoferry_queue::version_1::streams as old;
use samples::check_migrated;

#[test]
fn streams_jobs_and_requests_of_version_1_are_read() {
    check_migrated::<old::Progress, _, crate::Progress>(identity);
    check_migrated::<old::Request, _, crate::Request>(identity);
    check_migrated::<old::Answer, _, crate::Answer>(identity);
    check_migrated::<old::LoadProgress, _, crate::LoadProgress>(identity);
    check_migrated::<old::Stop, _, crate::progress::Stop>(|same| same);
    check_migrated::<_, _, crate::publish::PublishedTable>(old::Member::converted);
    check_migrated::<_, _, crate::sync::TableSync>(old::Jobs::converted);
    check_migrated::<old::Verifier, _, crate::sync::Verifier>(identity);
}
