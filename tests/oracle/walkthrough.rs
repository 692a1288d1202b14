//! `docs/start/first-replication.md`, run block by block as it is written, and what its commands show on a terminal.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::{env, iter};

use crate::database::{Database, SOURCE, TARGET, new_schema};
use crate::rig::*;
use crate::support::*;

const PAGE: &str = include_str!("../../docs/start/first-replication.md");

/// The page, with this run's own names in place of the examples.
fn page_for(schema: &str, stick: &Path) -> String {
    let setting = |name| env::var(name).unwrap();
    let names = [
        ("DEMO", schema.to_owned()),
        ("\"demo\"", format!("\"{schema}\"")),
        ("\"FERRY\"", format!("\"{}\"", setting("REDOFERRY_TEST_USER"))),
        ("db1.example:1521/ORCLPDB1", setting(SOURCE)),
        ("db2.example:1521/FLEET", setting(TARGET)),
        ("hq.example:7840", free_address().to_string()),
        ("/media/usb", stick.display().to_string()),
    ];
    let page = names.iter().fold(PAGE.to_owned(), |page, (example, real)| page.replace(example, real));
    assert!(page.split("```").skip(1).step_by(2).all(|block| !block.contains(".example")), "an outside host is left");
    page
}

/// `typed` is a file that stands for the keyboard.
fn shell(folder: &Path, typed: &Path, script: &str) -> Command {
    fs::create_dir_all(folder).unwrap();
    let programs = Path::new(OPERATOR).parent().unwrap().to_owned();
    let path = env::join_paths(iter::once(programs).chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();
    let mut command = Command::new("sh");
    command.arg("-ec").arg(format!("exec <\"$0\"\n{script}")).arg(typed);
    command.current_dir(folder).env("PATH", path).env_remove("REDOFERRY_DIR");
    command
}

#[test]
#[ignore = "needs the lab or Oracle"]
fn the_walk_through_replicates_a_row() {
    let (root, schema) = (tempfile::tempdir().unwrap(), new_schema());
    let [mut source, mut target] = [SOURCE, TARGET].map(|name| Database::connect(name, &schema));
    let password = root.path().join("typed");
    fs::write(&password, env::var("REDOFERRY_TEST_PASSWORD").unwrap() + "\n").unwrap();
    let (mut nodes, mut selected) = (Vec::new(), Vec::new());

    for block in page_for(&schema, root.path()).split("```").skip(1).step_by(2) {
        let [language, place, script] = block.splitn(3, '\n').collect::<Vec<_>>()[..] else { panic!("{block}") };
        let place = place.rsplit(' ').next().unwrap();
        match (language, place) {
            ("sql", "source" | "target") => {
                let database = if place == "source" { &mut source } else { &mut target };
                for statement in script.split_terminator(";\n") {
                    match statement {
                        "COMMIT" => database.commit(&[]),
                        query if query.starts_with("SELECT") => selected = database.texts(query),
                        _ => drop(database.run(statement)),
                    }
                }
            }
            ("sh", "hq" | "ship-7") => {
                let folder = root.path().join(place);
                if script != "redoferry run\n" {
                    Ran::of(&mut shell(&folder, &password, script)).succeeds();
                    continue;
                }
                let (mut run, log) = (shell(&folder, &password, &format!("exec {script}")), folder.join("log"));
                nodes.push(Running(run.stderr(File::create(&log).unwrap()).spawn().unwrap()));
                // A reader takes longer to reach the next block than a node does to start.
                eventually(|| match Ran::of(&mut shell(&folder, &password, "redoferry status")).stdout {
                    status if status.contains("NOT RUNNING") || status.contains("no position saved") => {
                        Err(status + &fs::read_to_string(&log).unwrap())
                    }
                    _ => Ok(()),
                });
            }
            _ => panic!("a block must be sh or sql, and begin with a comment that says where it runs: {block}"),
        }
    }
    assert_eq!(selected, ["anchor", "rope"]);
}

/// What the command shows on a terminal, which util-linux's `script` provides.
fn on_a_terminal(node: &Node, arguments: &str) -> String {
    let mut script = Command::new("script");
    script.args(["-qc", &format!("stty cols 120; \"$PROGRAM\" {arguments}"), "/dev/null"]);
    Ran::of(script.env("PROGRAM", OPERATOR).env("REDOFERRY_DIR", node.path("")).env("TERM", "xterm")).stdout
}

#[test]
#[ignore = "needs the lab or Oracle"]
fn loads_and_verification_draw_a_bar_only_on_a_terminal() {
    let mut rig = Rig::new(&[PLAIN, OTHER], "initial_sync = true\n[[table]]\nname = '#.T'");
    rig.start();
    rig.wait();
    // The load of an added table waits for this transaction.
    let mut writer = rig.another_writer();
    writer.run("INSERT INTO #.U VALUES (1, 'a')");
    rig.source.switch_log();
    rig.wait();
    rig.edit_policy(&format!("initial_sync = true\n{EVERY_TABLE}"));
    eventually(|| match on_a_terminal(&rig.hq, "wait --timeout 2s") {
        screen if screen.contains("0% ship: ") => Ok(()),
        screen => Err(screen),
    });
    assert_eq!(rig.hq.run(&["wait", "--timeout", "1s"]).stderr, "");
    writer.commit(&[]);
    rig.wait();

    let screen = on_a_terminal(&rig.hq, "verify");
    assert!(screen.contains("verifying") && screen.contains('░'), "{screen}");
    assert_eq!(rig.hq.run(&["verify"]).stderr, "");
}
