//! A node's files as people save them: each gives the same result, or a message that names the cause.

use std::fs;

use redoferry_common::config::Config;
use tempfile::TempDir;

use crate::support::*;

const MACHINE: (&str, &str) = ("redoferry.toml", "node = 'hq'\n# 总部\n[queue]\noutbox_limit = '2 GiB'\n");
const NODES: (&str, &str) = (
    "policies/nodes.toml",
    "[[node]]\n# 总部\nname = 'hq'\n[[node]]\nname = '海洋7'\ntype = 'ship'\n\
     [[link]]\nbetween = ['hq', '海洋7']\nkind = 'tcp'\nrate = '64 kbit/s'\n",
);
const RULES: (&str, &str) = (
    "policies/后勤.toml",
    "name = '后勤'\n# 总部\nnode_type = 'ship'\nmode = 'sync'\noperations = ['insert', 'commit']\ninitial_sync = true\n\
     [[table]]\nname = 'app.库存'\nexclude_columns = ['备注', 'note']\n[[route]]\nfrom = 'hq'\n",
);
const FILES: [(&str, &str); 3] = [MACHINE, NODES, RULES];

struct Folder {
    node: Node,
    _root: TempDir,
}

impl Folder {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let node = Node::init(root.path(), "hq", false, "");
        FILES.iter().for_each(|(name, text)| node.write(name, text));
        Self { node, _root: root }
    }

    fn meaning(&self) -> String {
        format!("{:?}", Config::load(&self.node.path("")).unwrap())
    }

    #[track_caller]
    fn refuses((name, _): (&str, &str), bytes: impl AsRef<[u8]>, line: u32, parts: &[&str]) {
        let folder = Self::new();
        fs::write(folder.node.path(name), bytes).unwrap();
        folder.node.run(&["status"]).fails(2, &[&[format!("{name}:{line}:").as_str()], parts].concat());
    }
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

#[test]
fn line_ends_and_byte_order_marks_change_nothing() {
    let folder = Folder::new();
    let expected = folder.meaning();
    assert!(["海洋7", "后勤", "库存", "备注"].iter().all(|name| expected.contains(name)), "{expected}");
    for (name, text) in FILES {
        let windows = text.replace('\n', "\r\n");
        let marked = format!("\u{feff}{windows}").into_bytes();
        for bytes in [utf16(&windows, u16::to_le_bytes), utf16(&windows, u16::to_be_bytes), marked, windows.into()] {
            fs::write(folder.node.path(name), bytes).unwrap();
            assert_eq!(folder.meaning(), expected, "{name}");
        }
    }
}

#[test]
fn a_description_may_be_saved_by_any_shell() {
    let pair = Pair::simulated();
    let text = "{\"version\": 1, \"origin\": \"船\", \"character_set\": \"\", \"shapes\": {}}\r\n";
    for bytes in [utf16(text, u16::to_le_bytes), format!("\u{feff}{text}").into_bytes()] {
        let path = pair.ship.path("hq.json");
        fs::write(&path, bytes).unwrap();
        pair.ship.run(&["check", "--against", path.to_str().unwrap()]).fails(2, &["describes 船, which has no route"]);
    }
}

#[test]
fn the_letter_case_of_values_changes_nothing() {
    let folder = Folder::new();
    // A node keeps its spelling for "{node}" filters.
    let expected = folder.meaning().replace("written_name: \"hq\"", "written_name: \"HQ\"");
    for (name, text) in FILES {
        let quoted_in_capitals =
            |(at, part): (usize, &str)| if at % 2 == 1 { part.to_uppercase() } else { part.into() };
        folder.node.write(name, &Vec::from_iter(text.split('\'').enumerate().map(quoted_in_capitals)).join("'"));
    }
    assert_eq!(folder.meaning(), expected);
    // "5M" could be minutes or months.
    Folder::refuses(MACHINE, format!("{}grace = '5M'", MACHINE.1), 5, &["\"5M\" is not a duration", "\"2h\""]);
}

#[test]
fn a_key_in_another_case_is_named_with_its_right_spelling() {
    for (file, key, written, line) in [
        (MACHINE, "node", "Node", 1),
        (MACHINE, "queue", "QUEUE", 3),
        (NODES, "type", "Type", 6),
        (RULES, "initial_sync", "Initial_Sync", 6),
        (RULES, "table", "Table", 7),
    ] {
        let parts = [format!("unknown key `{written}`"), format!("did you mean `{key}`?")];
        Folder::refuses(file, file.1.replacen(key, written, 1), line, &[&parts[0], &parts[1]]);
    }
    Folder::refuses(RULES, RULES.1.replace("true", "True"), 6, &["`true`"]);
}

#[test]
fn gbk_is_refused_at_its_line() {
    const HEADQUARTERS_IN_GBK: &[u8] = b"\xd7\xdc\xb2\xbf";
    for file in FILES {
        let ascii = file.1.replace("后勤", "logistics");
        let (before, after) = ascii.split_once("总部").unwrap();
        let bytes = [before.as_bytes(), HEADQUARTERS_IN_GBK, after.as_bytes()].concat();
        Folder::refuses(file, bytes, 2, &["not UTF-8", "save the file as UTF-8"]);
    }
}

#[test]
fn nodes_and_a_policy_with_chinese_names_replicate() {
    let root = tempfile::tempdir().unwrap();
    let hq = Node::init(root.path(), "总部", false, &FROM_EXPORT.replace("redo", "日志"));
    let ship = Node::init(root.path(), "海洋7", true, TO_SQLITE);
    introduce(&[&hq, &ship]);
    let policy = POLICY.replace("'p'", "'后勤'").replace("hq", "总部").replace("ship", "海洋7").replace('\n', "\r\n");
    for node in [&hq, &ship] {
        fs::write(node.path("policies/后勤.TOML"), utf16(&policy, u16::to_le_bytes)).unwrap();
    }
    let pair = Pair { source: export::simulate(&hq.path("日志")), hq, ship, root }.replicating();
    pair.hq.await_status(0, &["总部/后勤 to 海洋7"]);
}
