//! Folder links whose disks a courier carries, loses and damages.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use redoferry_queue::OutStream;

use super::FolderLink;
use super::directory::{BUNDLE, Directory, file_name};
use crate::bundle::tests::Fleet;
use crate::bundle::{Content, Endpoint, Writer};
use crate::{Activity, Alerts, Traffic};

const BYTES: usize = 1000;

struct End {
    endpoint: Endpoint,
    link: FolderLink,
    path: PathBuf,
    now: i64,
    /// Every message so far.
    said: String,
}

impl End {
    /// Each end has a disk of its own, and the test is the courier.
    fn new(fleet: &Fleet, node: &str, peer: &str) -> Self {
        Self::with(fleet.end(node, peer), fleet.site(node).path("disk"), None)
    }

    fn with(endpoint: Endpoint, path: PathBuf, capacity_bytes: Option<u64>) -> Self {
        fs::create_dir_all(&path).unwrap();
        let writer = Writer::new(capacity_bytes, Duration::from_secs(1_000_000));
        let link = FolderLink::open(&path, writer, &endpoint).unwrap();
        Self { endpoint, link, path, now: 0, said: String::new() }
    }

    /// Works until it has been idle for a few turns, in which time passes.
    fn work(&mut self) {
        let (mut idle, mut turns) = (0, 0);
        while idle < 3 || self.link.reader.has_suspect_file() {
            let mut alerts = Alerts::new();
            let has_more = self.link.work(&self.endpoint, self.now, &mut alerts).unwrap() == Activity::Busy;
            self.link.reader.report(self.now, &mut alerts);
            self.said.extend(alerts.values().map(|(_, error)| format!("{error}\n")));
            (idle, self.now) = if has_more { (0, self.now) } else { (idle + 1, self.now + 20) };
            turns += 1;
            assert!(turns < 1000, "it never comes to rest");
        }
    }

    /// Captures a batch of `entries`, and works.
    fn send(&mut self, entries: u64) -> OutStream {
        let stream = self.endpoint.capture(entries, BYTES);
        self.work();
        stream
    }

    fn files(&self) -> Vec<PathBuf> {
        let mut files: Vec<_> = self.path.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        files.sort();
        files
    }

    fn used_bytes(&self) -> u64 {
        self.files().iter().map(|file| file.metadata().unwrap().len()).sum()
    }

    fn carry_to(&self, other: &mut Self) {
        for file in self.files() {
            fs::rename(&file, other.path.join(file.file_name().unwrap())).unwrap();
        }
        other.work();
    }
}

fn pair(fleet: &Fleet) -> (End, End) {
    (End::new(fleet, "hq", "ship"), End::new(fleet, "ship", "hq"))
}

fn round_trip(hq: &mut End, ship: &mut End) {
    hq.work();
    hq.carry_to(ship);
    ship.endpoint.apply(BYTES);
    ship.work();
    ship.carry_to(hq);
}

#[test]
fn everything_arrives_whatever_befalls_the_bundles_and_each_rejection_is_reported() {
    for seed in 0..8 {
        let (fleet, mut random) = (Fleet::new(), fastrand::Rng::with_seed(seed));
        let (mut hq, mut ship) = pair(&fleet);
        let (mut archive, mut head) = (Vec::<(bool, Vec<u8>)>::new(), 0);
        for trip in 0..24 {
            let is_outward = trip % 2 == 0;
            let (from, to) = if is_outward { (&mut hq, &mut ship) } else { (&mut ship, &mut hq) };
            for _ in 0..3 {
                if is_outward {
                    head = from.endpoint.capture(random.u64(1..4), BYTES).head.entry;
                } else {
                    from.endpoint.apply(BYTES);
                }
                from.work();
            }
            let (mut carried, mut damaged) = (Vec::new(), Vec::new());
            for file in from.files() {
                if file.extension().unwrap() == "bundle" {
                    archive.push((is_outward, fs::read(&file).unwrap()));
                    carried.extend(archive.last().map(|it| it.1.clone()).filter(|_| random.f64() < 0.7));
                }
                fs::remove_file(file).unwrap();
            }
            let replayed = archive.iter().filter(|(way, _)| *way == is_outward && random.f64() < 0.2);
            carried.extend(replayed.map(|it| it.1.clone()));
            for mut bundle in carried {
                let (name, at) = (format!("{}.bundle", random.u64(..)), random.usize(..bundle.len()));
                let damage = random.u8(..6);
                match damage {
                    0 => bundle.truncate(at),
                    1 => bundle[at] ^= 0x10,
                    _ => {}
                }
                fs::write(to.path.join(&name), bundle).unwrap();
                damaged.extend((damage < 2).then_some(name));
            }
            let hq_applied = |to: &End| (!is_outward).then(|| to.endpoint.heard().report.applied.entry);
            let heard = hq_applied(to);
            to.work();
            assert!(hq_applied(to) >= heard, "seed {seed}");
            for name in damaged {
                assert!(to.said.contains(&name) && to.path.join(name + ".rejected").exists(), "seed {seed}");
            }
        }
        (0..2).for_each(|_| round_trip(&mut hq, &mut ship));
        assert_eq!(hq.endpoint.heard().report.applied.entry, head, "seed {seed}");
    }
}

#[test]
fn a_bundle_for_another_node_is_reported_and_left_where_it_is() {
    let fleet = Fleet::new();
    let (mut hq, mut other) = (pair(&fleet).0, End::new(&fleet, "other", "hq"));
    hq.send(1);
    hq.carry_to(&mut other);
    assert!(other.said.contains("meant for another node"));
    assert_eq!(other.files().iter().map(|it| it.extension().unwrap()).collect::<Vec<_>>(), ["bundle"]);
}

#[test]
fn an_absent_disk_is_awaited_and_a_half_written_file_is_swept() {
    let fleet = Fleet::new();
    let (mut hq, mut ship) = pair(&fleet);
    fs::remove_dir(&hq.path).unwrap();
    hq.work();
    assert_eq!(hq.said, "");
    hq.send(1);
    assert!(hq.said.contains("absent") && !hq.path.exists());

    fs::create_dir(&hq.path).unwrap();
    let half = hq.path.join(file_name(&hq.link.log, 1)).with_extension("part");
    fs::write(&half, "RFBUN").unwrap();
    round_trip(&mut hq, &mut ship);
    assert!(!half.exists() && ship.said.is_empty() && hq.endpoint.heard().stored.entry == 1);
}

#[test]
fn what_was_written_is_remembered_across_a_restart_until_it_is_overdue_or_asked_for() {
    let fleet = Fleet::new();
    let (mut hq, mut ship) = pair(&fleet);
    let stream = hq.send(50);
    hq.files().iter().for_each(|file| fs::remove_file(file).unwrap());
    let mut hq = pair(&fleet).0;
    hq.work();
    assert!(hq.used_bytes() < 1000);
    hq.now += 1_000_000;
    hq.work();
    assert!(hq.used_bytes() > 50_000);

    round_trip(&mut hq, &mut ship);
    assert!(hq.endpoint.heard().stored == stream.head && hq.used_bytes() < 1000);
    hq.endpoint.outbox.add_resends(stream.id, "ship", &[(1, 50)]).unwrap();
    hq.work();
    assert!((50_000..60_000).contains(&hq.used_bytes()));
}

#[test]
fn an_unfetched_disk_holds_few_files_and_a_shared_one_falls_quiet() {
    let fleet = Fleet::new();
    let mut hq = pair(&fleet).0;
    for _ in 0..50 {
        hq.send(1);
        assert!(hq.files().len() <= 16);
    }
    let mut ship = End::with(fleet.end("ship", "hq"), hq.path.clone(), None);
    for _ in 0..4 {
        ship.work();
        assert_eq!(ship.endpoint.apply(BYTES), 50);
        hq.work();
    }
    let serials = |hq: &End, ship: &End| (hq.link.log.newest, ship.link.log.newest);
    let before = serials(&hq, &ship);
    ship.work();
    hq.work();
    assert!(hq.files().is_empty() && serials(&hq, &ship) == before);
}

#[test]
fn a_small_disk_takes_a_large_batch_in_several_trips_even_if_its_first_bundle_is_lost() {
    let fleet = Fleet::new();
    let mut hq = End::with(fleet.end("hq", "ship"), fleet.hq.path("disk"), Some(30_000));
    let mut ship = pair(&fleet).1;
    hq.send(100);
    fs::remove_file(&hq.files()[0]).unwrap();
    for _ in 0..6 {
        round_trip(&mut hq, &mut ship);
        assert!(hq.used_bytes() <= 30_000);
    }
    assert!(hq.said.contains("filled to its `capacity`") && hq.endpoint.heard().stored.entry == 100);
    hq.endpoint.capture(1, 40_000);
    hq.work();
    assert!(hq.said.contains("entry 101 needs"));
}

#[test]
fn bundles_wait_on_the_disk_while_the_inbox_is_full() {
    let mut fleet = Fleet::new();
    fleet.ship.queue_settings = "inbox_limit = '1 MiB'";
    let (mut hq, mut ship) = pair(&fleet);
    for _ in 0..4 {
        hq.send(600);
    }
    hq.carry_to(&mut ship);
    assert!(ship.said.contains("until the inbox has room"));
    for _ in 0..4 {
        ship.endpoint.apply(BYTES);
        ship.work();
    }
    assert_eq!(ship.endpoint.apply(BYTES), 2400);
}

#[test]
fn waiting_bundles_that_heard_different_receipts_are_not_read_for_ever() {
    let mut fleet = Fleet::new();
    fleet.ship.queue_settings = "inbox_limit = '1 MiB'";
    let (mut hq, mut ship) = pair(&fleet);
    let mut bundles = Vec::new();
    for _ in 0..2 {
        hq.endpoint.capture(1, BYTES);
        round_trip(&mut hq, &mut ship);
        bundles.push(hq.endpoint.offer(&hq.endpoint.outgoing().unwrap()[0]).unwrap());
    }
    hq.send(1200);
    hq.carry_to(&mut ship);
    let stream = hq.endpoint.capture(600, BYTES);
    for (number, mut offer) in bundles.into_iter().enumerate() {
        offer.batches.push(hq.endpoint.outbox.batch_holding(stream.id, stream.head.entry).unwrap().unwrap().into());
        let bundle = hq.endpoint.seal(&Content { offers: vec![offer], ..Content::default() }).unwrap();
        fs::write(ship.path.join(format!("{number}.bundle")), bundle).unwrap();
    }
    ship.work();
    assert!(ship.said.contains("until the inbox has room"));
    ship.endpoint.apply(BYTES);
    ship.work();
    assert_eq!(ship.endpoint.apply(BYTES), 1802);
}

#[test]
fn a_folder_for_loads_takes_nothing_else_and_the_pairs_other_folder_takes_the_rest() {
    for (is_for_loads, stored, beyond) in [(true, 0, (2, 2)), (false, 1, (3, 3))] {
        let mut fleet = Fleet::new();
        fleet.links = "[[link]]\nbetween = ['hq', 'ship']\nkind = 'folder'\npath = 'disk'\ncarries = 'loads'".into();
        let mut hq = End::new(&fleet, "hq", "ship");
        hq.endpoint.is_for_loads = is_for_loads;
        hq.endpoint.capture(1, BYTES);
        hq.endpoint.capture_load(BYTES);
        hq.endpoint.capture(1, BYTES);
        round_trip(&mut hq, &mut pair(&fleet).1);
        let heard = hq.endpoint.heard();
        assert_eq!((heard.stored.entry, heard.stored_beyond), (stored, vec![beyond]));
    }
}

#[test]
fn a_folder_with_too_many_bundles_is_not_listed_to_its_end() {
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let directory = Directory { path: folder.path().to_owned(), traffic: Traffic::default() };
    let add = |number: u32| fs::write(folder.path().join(format!("{number}.{BUNDLE}")), "").unwrap();
    (1..=100_000).for_each(add);
    assert_eq!(directory.list().unwrap().unwrap().len(), 100_000);
    add(0);
    assert_eq!(directory.list().err().unwrap().message(), "the folder holds over 100000 bundles");
}
