//! `stats`, `verify`, `repair`, `compact`, `checkpoint` and `bench`.

use std::fs;

use serde_json::Value;

use crate::tool::{DAMAGE, FAILURE, PARTIAL, Tool};

const RECORDS: u32 = 5000;

/// A database whose records have been written and flushed `times` over.
fn filled(times: usize) -> Tool {
    let tool = Tool::new();
    let mut random = fastrand::Rng::with_seed(7);
    let db = tool.db();
    let numbers = db.typed_keyspace::<u32>("numbers").unwrap();
    for _ in 0..times {
        let mut batch = db.batch();
        (0..RECORDS).for_each(|n| batch.put(&numbers, n, random.u128(..).to_string()));
        batch.commit().unwrap();
        db.flush().unwrap();
    }
    tool
}

#[test]
fn compact_leaves_one_level_for_stats_to_draw() {
    let tool = filled(2);
    let compacted = tool.json("compact db");
    let stats = tool.json("stats db");
    assert_eq!(stats["table_bytes"], compacted["bytes_after"]);
    let [level] = &stats["keyspaces"][0]["levels"].as_array().unwrap()[..] else {
        panic!("{stats}")
    };
    assert_eq!(level["entries"], RECORDS);
    let drawn = tool.ok("stats db");
    assert!(
        ["numbers (u32 keys)", "████", "5,000 entries"].iter().all(|it| drawn.contains(it)),
        "{drawn}"
    );
}

#[test]
fn a_checkpoint_is_a_database_of_its_own() {
    let tool = filled(1);
    tool.ok("put db numbers 7 latest");
    let before = tool.ok("export db");
    tool.ok("checkpoint db linked");
    tool.ok("checkpoint db copied --copy");
    tool.ok("delete db numbers 7");
    assert!(tool.ok("export linked") == before && tool.ok("export copied") == before);
    tool.run("checkpoint db linked").fails(FAILURE, "empty");
}

#[test]
fn damage_is_found_and_repair_names_what_it_lost() {
    let tool = filled(1);
    assert_eq!(tool.ok("verify db"), "No damage found.\n");
    let files = tool.path("db").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let table =
        files.filter(|path| path.extension().is_some_and(|it| it == "table")).last().unwrap();
    let mut bytes = fs::read(&table).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 0xFF;
    fs::write(&table, bytes).unwrap();

    let listed = tool.run("verify db").fails(DAMAGE, "firndb repair").0.stdout;
    assert!(
        String::from_utf8(listed).unwrap().contains(table.file_name().unwrap().to_str().unwrap())
    );
    let partial = tool.run("export db").fails(DAMAGE, "is damaged").0.stdout;
    tool.feed("import copy -", partial).fails(FAILURE, "cut short");

    let report = tool.run("repair db rescued --json").fails(PARTIAL, "partial").0.stdout;
    let report: Value = serde_json::from_slice(&report).unwrap();
    tool.ok("verify rescued");
    let kept = tool.lines("scan rescued numbers --keys-only");
    let lost = Vec::from_iter((0..RECORDS).filter(|n| !kept.contains(&n.to_string())));
    let range = &report["suspect"][0];
    let [after, before] = ["after", "before"].map(|end| range[end].as_u64().unwrap() as u32);
    assert_eq!(lost, Vec::from_iter(after + 1..before));
    assert_eq!([&report["kept"], &report["lost_entries"]], [kept.len(), lost.len()]);
    let text = tool.run("repair db again").fails(PARTIAL, "partial").0.stdout;
    let range = format!(r#"after "{after}" before "{before}", with 0 records kept"#);
    assert!(String::from_utf8(text).unwrap().contains(&range));
    let (_, closed) = std::io::pipe().unwrap();
    let unread = tool.command("repair db unread").stdout(closed).output().unwrap();
    assert_eq!(unread.status.code(), Some(PARTIAL));

    tool.run("delete db numbers --from 0 --yes").noting("more that this tool cannot read");
    assert_eq!(tool.ok("scan db numbers --count"), "0\n");
}

#[test]
fn a_missing_file_is_called_missing_and_makes_a_rescue_partial() {
    let tool = filled(1);
    assert!(tool.ok("repair db whole").starts_with("Copied every record to whole: 5,000 records."));
    fs::remove_file(tool.path("db/firndb.manifest")).unwrap();
    let run = tool.run("scan db numbers").fails(DAMAGE, "firndb.manifest is missing");
    assert!(!String::from_utf8(run.0.stderr).unwrap().contains("offset"));
    let report = tool.run("repair db doubtful --json").fails(PARTIAL, "partial").0.stdout;
    assert_eq!(serde_json::from_slice::<Value>(&report).unwrap()["kept_in_doubt"], RECORDS);
}

#[test]
fn bench_measures_each_mode_and_leaves_the_folder_as_it_was() {
    let tool = Tool::new();
    tool.write("mine", "kept");
    let lines = tool.lines("bench . --duration 70ms --json");
    let trials = Vec::from_iter(lines.iter().map(|line| line.parse::<Value>().unwrap()));
    let modes = Vec::from_iter(trials.iter().map(|trial| &trial["durability"]));
    assert_eq!(modes, [["synced"; 3], ["deferred"; 3]].as_flattened());
    assert!(trials.iter().all(|trial| trial["records_per_second"].is_u64()));
    assert_eq!(tool.path("").read_dir().unwrap().count(), 1);
    tool.run("bench mine").fails(FAILURE, "cannot make a folder in mine");
}
