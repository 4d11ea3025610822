//! How the tool holds a database's files: without maps, and at any number.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use firndb::{Db, Durability};

use crate::tool::{Run, Tool};

const SOFT_LIMIT: usize = 1024;

fn with_soft_limit(tool: &Tool, line: &str) -> String {
    let script = format!("ulimit -Sn {SOFT_LIMIT} && exec \"$0\" {line}");
    let mut shell = Command::new("sh");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_firndb")]).current_dir(tool.path(""));
    Run(shell.output().unwrap()).text()
}

#[test]
fn a_database_may_have_more_files_than_the_soft_limit_on_descriptors() {
    let tool = Tool::new();
    let keyspaces = SOFT_LIMIT + 20;
    let db = Db::options().durability(Durability::Deferred).open(tool.path("db")).unwrap();
    // Small tables share a pack, but a value that is too long for a dense one gets a blob file.
    let dense = firndb::KeyspaceOptions::new().compression(firndb::Compression::Dense);
    for number in 0..keyspaces {
        let space: firndb::Keyspace =
            db.keyspace_with(&format!("k{number}"), dense.clone()).unwrap();
        space.put("pear", "green").unwrap();
        space.put("long", "a".repeat(33 << 10)).unwrap();
    }
    db.flush().unwrap();
    db.close().unwrap();
    assert!(tool.path("db").read_dir().unwrap().count() > SOFT_LIMIT);

    assert_eq!(with_soft_limit(&tool, "get db k7 pear"), "green");
    assert_eq!(with_soft_limit(&tool, "export db").matches("green").count(), keyspaces);
    for line in [
        "stats db",
        "verify db",
        "checkpoint db copied --copy",
        "repair db rescued",
        "put db k7 plum blue",
        "delete db k8 pear",
        "compact db",
    ] {
        with_soft_limit(&tool, line);
    }
}

#[test]
fn an_import_into_an_existing_database_maps_none_of_its_files() {
    let tool = Tool::new();
    tool.ok("put db users 1 first");
    tool.ok("compact db");
    let mut command = tool.command("import db - --keyspace users --key id");
    let mut import = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let mut input = import.stdin.take().unwrap();
    // This is far more than a pipe and the tool's buffers hold, so the import is then under way.
    let writer = thread::spawn(move || {
        let padding = "x".repeat(10_000);
        for id in 2..500 {
            writeln!(input, r#"{{"id":{id},"padding":"{padding}"}}"#).unwrap();
        }
        input
    });
    let deadline = Instant::now() + Duration::from_secs(60);
    while !writer.is_finished() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(10));
    }
    let maps = fs::read_to_string(format!("/proc/{}/maps", import.id())).unwrap();
    let was_under_way = writer.is_finished();
    import.kill().unwrap();
    import.wait().unwrap();
    assert!(was_under_way && writer.join().is_ok());
    let folder = tool.path("db").canonicalize().unwrap();
    assert!(!maps.contains(folder.to_str().unwrap()), "{maps}");
}
