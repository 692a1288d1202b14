//! The manual and `--help`, held to the code.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

const PROGRAMS: [&str; 4] = ["redoferry", "redoferry-capture", "redoferry-transport", "redoferry-apply"];
const REFERENCE_HEADING: &str = "\
# Commands

This page is generated from `--help`. The [guides](../../README.md#documentation) explain when to use each command.
Every command takes `--dir`, `--log-format` and `--help`, which are listed only once.
";

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn read(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap()
}

fn help(line: &str) -> String {
    let mut words = line.split_whitespace().map(|word| word.trim_matches('\''));
    let mut command = Command::new(Path::new(OPERATOR).with_file_name(words.next().unwrap()));
    Ran::of(command.args(words).arg("-h").env_remove("REDOFERRY_DIR").env_remove("REDOFERRY_LOG_FORMAT")).succeeds()
}

fn lines_under<'a>(heading: &'a str, help: &'a str) -> impl Iterator<Item = &'a str> {
    help.lines().skip_while(move |line| *line != heading).skip(1).take_while(|line| !line.is_empty()).map(str::trim)
}

/// Each program and command, with its help.
fn every_command() -> Vec<(String, String)> {
    fn below(path: &str) -> Vec<(String, String)> {
        let text = help(path);
        let names = lines_under("Commands:", &text).filter_map(|line| line.split(' ').next());
        let inner = names.filter(|name| *name != "help").flat_map(|name| below(&format!("{path} {name}")));
        [(path.to_owned(), text.clone())].into_iter().chain(inner).collect()
    }
    PROGRAMS.into_iter().flat_map(below).collect()
}

#[test]
fn every_command_has_examples_that_it_accepts() {
    for (path, text) in every_command() {
        let examples: Vec<_> = lines_under("Examples:", &text).filter(|line| !line.starts_with('#')).collect();
        assert!(!examples.is_empty(), "`{path}` has no example in src/cli/help.rs");
        for example in examples {
            assert!(example.starts_with(&path), "{example}");
            // What stands before `-h` is parsed first, and refused if it is wrong.
            help(example.split('>').next().unwrap());
        }
    }
}

#[test]
fn the_command_reference_is_what_help_says() {
    let mut page = REFERENCE_HEADING.to_owned();
    for (path, text) in every_command() {
        let shared = ["--dir ", "--log-format ", "-h, ", "-V, ", "Exit codes:"];
        let is_own = |line: &&str| path == PROGRAMS[0] || !shared.iter().any(|it| line.trim().starts_with(it));
        let own = text.lines().filter(is_own).map(str::trim_end).collect::<Vec<_>>().join("\n");
        page += &format!("\n## {path}\n\n```text\n{}\n```\n", own.replace("Options:\n\n", "").trim_end());
    }
    if std::env::var_os("REDOFERRY_UPDATE_DOCS").is_some() {
        fs::write(repository("docs/reference/commands.md"), &page).unwrap();
    }
    assert!(
        read("docs/reference/commands.md") == page,
        "run `REDOFERRY_UPDATE_DOCS=1 cargo test --test programs command_reference`"
    );
}

/// The keys of each section or block that the parser reads.
fn keys_in_code() -> BTreeSet<BTreeSet<String>> {
    let files = repository("common/src/config").read_dir().unwrap();
    let source: String = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let keys = |rest: &str| {
        let (mut keys, mut renamed) = (BTreeSet::new(), None);
        for line in rest.split("\n}").next().unwrap().lines().map(str::trim).filter(|line| !line.starts_with("//")) {
            if line.starts_with("#[serde(rename") {
                renamed = line.split('"').nth(1);
            } else if let Some((field, column_type)) = line.split_once(": ") {
                let key = renamed.take().unwrap_or(field.rsplit(' ').next().unwrap());
                keys.extend(
                    (!column_type.contains("Section") && !column_type.contains("Block")).then(|| key.to_owned()),
                );
            }
        }
        keys
    };
    let is_section = |rest: &&str| {
        let head = rest.lines().find(|line| !line.starts_with('#')).unwrap_or_default();
        ["Section {", "Block {", "File {"].iter().any(|end| head.ends_with(end)) && !head.contains("SourceFile")
    };
    source.split("Deserialize)]\n").filter(is_section).map(keys).filter(|keys| !keys.is_empty()).collect()
}

/// The first column of each table of keys.
fn keys_in_reference() -> BTreeSet<BTreeSet<String>> {
    let page = read("docs/reference/configuration.md");
    let first_cell = |row: &str| row.split('|').nth(1).unwrap_or_default().trim().to_owned();
    let is_of_keys = |table: &&str| table.starts_with('|') && first_cell(table).to_lowercase().ends_with("key");
    let keys = |table: &str| {
        let cells: String = table.lines().skip(2).map(first_cell).collect();
        cells.split('`').skip(1).step_by(2).map(str::to_owned).collect()
    };
    page.split("\n\n").filter(is_of_keys).map(keys).collect()
}

#[test]
fn the_configuration_reference_has_each_sections_keys_and_no_others() {
    let (code, reference) = (keys_in_code(), keys_in_reference());
    assert!(code.iter().any(|keys| keys.contains("password_file")), "{code:?}");
    let (undocumented, unknown) =
        (Vec::from_iter(code.difference(&reference)), Vec::from_iter(reference.difference(&code)));
    assert!(code == reference, "the code has {undocumented:?}, and docs/reference/configuration.md {unknown:?}");
}

#[test]
fn each_ora_code_with_a_fix_is_in_the_reference() {
    let (source, page) = (read("backends/oracle/src/codes.rs"), read("docs/reference/ora-codes.md"));
    let arms = source.split("match code {").nth(1).unwrap().split("_ =>").next().unwrap();
    let patterns = arms.lines().filter_map(|line| line.split("=>").next()).flat_map(|line| line.split('|'));
    let span = |pattern: &str| {
        let (first, last) = pattern.split_once("..=").unwrap_or((pattern, pattern));
        Some(first.trim().parse::<u32>().ok()?..=last.trim().parse().ok()?)
    };
    let codes: Vec<_> = patterns.filter_map(span).flatten().map(|code| format!("ORA-{code:05}")).collect();
    assert!(["ORA-00001", "ORA-12520", "ORA-54017"].iter().all(|code| codes.iter().any(|it| it == code)), "{codes:?}");
    let missing: Vec<_> = codes.iter().filter(|code| !page.contains(*code)).collect();
    assert!(missing.is_empty(), "docs/reference/ora-codes.md lacks {missing:?}");
}

/// Every file in a folder and its subfolders, apart from hidden files and build output.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(Result::unwrap);
    let kept = entries.filter(|it| it.file_name() != "target" && !it.file_name().to_string_lossy().starts_with('.'));
    kept.map(|it| it.path()).flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

fn has_extension(file: &Path, extension: &str) -> bool {
    file.extension().is_some_and(|it| it == extension)
}

/// A Markdown page's text, without its code blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The relative links of a Markdown page.
fn links(page: &Path) -> Vec<String> {
    let text = prose(page);
    let targets = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
    targets.filter(|target| !target.contains("://")).map(str::to_owned).collect()
}

/// The anchor that GitHub gives to a heading line.
fn anchor_of(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    title.chars().filter(|it| it.is_alphanumeric() || "-_".contains(*it)).collect()
}

/// Whether a link on `page` leads to a file, and to a heading of that file if the link has an anchor.
fn resolves(page: &Path, link: &str) -> bool {
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let file = if path.is_empty() { page.to_owned() } else { page.parent().unwrap().join(path) };
    let is_the_heading = |line: &str| line.starts_with('#') && anchor_of(line) == anchor;
    file.exists() && (anchor.is_empty() || prose(&file).lines().any(is_the_heading))
}

#[test]
fn every_page_is_listed_in_an_index() {
    for (index, folders) in [
        ("README.md", &["docs/start", "docs/guides", "docs/reference"][..]),
        ("docs/internals/README.md", &["docs/internals"][..]),
    ] {
        let index = repository(index);
        let listed: Vec<_> = links(&index).iter().map(|link| index.parent().unwrap().join(link)).collect();
        for page in folders.iter().flat_map(|folder| files_in(&repository(folder))) {
            let needs_listing = has_extension(&page, "md") && page != index;
            assert!(!needs_listing || listed.contains(&page), "{} lacks {}", index.display(), page.display());
        }
    }
}

#[test]
fn every_relative_link_leads_to_a_file_and_heading() {
    let readme = repository("README.md");
    assert!(!resolves(&readme, "docs/absent") && !resolves(&readme, "#absent") && !links(&readme).is_empty());
    for page in files_in(&repository("")).iter().filter(|file| has_extension(file, "md")) {
        for link in links(page) {
            assert!(resolves(page, &link), "{} links to {link}", page.display());
        }
    }
}

#[test]
fn every_page_that_code_or_an_example_names_exists() {
    let sources = files_in(&repository("")).into_iter().filter(|file| has_extension(file, "rs"));
    let mut named = 0;
    for file in sources.chain(files_in(&repository("deploy"))).chain(files_in(&repository("policies"))) {
        let text = fs::read_to_string(&file).unwrap();
        let words = text.split(|it: char| !it.is_alphanumeric() && !"/._-#".contains(it));
        for word in words.filter(|word| word.starts_with("docs/") && word.contains(".md")) {
            assert!(resolves(&repository("README.md"), word.trim_end_matches('.')), "{} names {word}", file.display());
            named += 1;
        }
    }
    assert!(named > 0);
}

#[test]
fn every_command_has_a_man_page_and_is_completed() {
    let folder = tempfile::tempdir().unwrap();
    Ran::of(Command::new(OPERATOR).args(["generate", "man"]).arg(folder.path())).succeeds();
    let script = Ran::of(Command::new(OPERATOR).args(["generate", "completions", "bash"])).succeeds();
    for (path, _) in every_command() {
        let page = fs::read_to_string(folder.path().join(path.replace(' ', "-") + ".1")).unwrap();
        assert!(page.contains("Examples:"), "{page}");
        assert!(!path.starts_with("redoferry ") || script.contains(path.rsplit(' ').next().unwrap()), "{path}");
    }
}

#[test]
fn json_logs_are_json_to_the_last_line() {
    let pair = Pair::simulated();
    pair.hq.write("policies/p.toml", &POLICY.replace("app.stock", "app.stok"));
    let ran = pair.hq.run_program(CAPTURE, &["--log-format", "json"]);
    let lines: Vec<serde_json::Value> = ran.stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let [first, .., last] = &lines[..] else { panic!("{ran:?}") };
    assert_eq!((ran.code, first["level"].as_str(), last["level"].as_str()), (Some(2), Some("INFO"), Some("ERROR")));
    assert!(last["message"].as_str().unwrap().contains("APP.STOK"), "{last}");
}
