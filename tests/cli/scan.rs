//! `scan`, and how times are spelled.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use firndb::{BusinessId, Epoch, KeyspaceOptions, Uid64};
use serde_json::json;

use crate::tool::{FAILURE, Tool, USAGE};

/// Checks a selection forwards, backwards, limited and counted, where each value is its key's text.
#[track_caller]
fn check(tool: &Tool, selection: &str, expected: &[&str]) {
    let scan = |more: &str| tool.lines(&format!("scan db {selection} {more}"));
    let reversed = Vec::from_iter(expected.iter().rev().copied());
    for part in ["--keys-only", "--values-only"] {
        assert_eq!(scan(part), expected);
        assert_eq!(scan(&format!("{part} --reverse")), reversed);
        assert_eq!(scan(&format!("{part} -r -n 1")), reversed[..reversed.len().min(1)]);
    }
    assert_eq!(scan("--count"), [expected.len().to_string()]);
}

#[test]
fn text_keys_by_prefix_and_range() {
    let tool = Tool::new();
    let words = tool.db().keyspace("words").unwrap();
    ["a", "ab", "abc", "ac", "b"].iter().for_each(|word| words.put(word, word).unwrap());
    check(&tool, "words --prefix ab", &["ab", "abc"]);
    check(&tool, "words --from ab --to ac", &["ab", "abc", "ac"]);
    check(&tool, "words --to ab", &["a", "ab"]);
    check(&tool, "words --prefix a --from abb --before ac", &["abc"]);
    check(&tool, "words --from b --before a", &[]);
    assert_eq!(tool.json("scan db words --count --limit 2"), json!({ "count": 2 }));
    words.put([0xFF, 0xFF, 1], "last").unwrap();
    assert_eq!(tool.ok("scan db words --hex --prefix ffff"), "0xffff01\tlast\n");
}

#[test]
fn numbers_and_tuples_sort_as_their_values() {
    let tool = Tool::new();
    let db = tool.db();
    let floors = db.typed_keyspace::<i32>("floors").unwrap();
    [-10, -2, 3, 20].iter().for_each(|n: &i32| floors.put(n, n.to_string()).unwrap());
    check(&tool, "floors --from -2 --to 20", &["-2", "3", "20"]);
    tool.run("scan db floors --prefix 2").fails(FAILURE, "--from");
    let posts = db.typed_keyspace::<(String, u8)>("posts").unwrap();
    for (name, n) in [("al", 2), ("al", 10), ("alice", 1), ("bo", 1)] {
        posts.put((name, n), format!("{name},{n}")).unwrap();
    }
    check(&tool, "posts --prefix al", &["al,2", "al,10"]);
    check(&tool, "posts --from al,3 --to alice", &["al,10", "alice,1"]);
}

fn id_at(time: SystemTime, epoch: Epoch) -> Uid64 {
    let millis = time.duration_since(epoch.into()).unwrap().as_millis() as u64;
    Uid64::from_parts(millis, BusinessId::default(), 0).unwrap()
}

#[test]
fn a_date_in_any_spelling_is_the_same_instant() {
    let tool = Tool::new();
    let epoch = Epoch::from_year(2015).unwrap();
    let options = KeyspaceOptions::new().epoch(epoch);
    let events = tool.db().keyspace_with::<Uid64>("events", options).unwrap();
    let midnight = UNIX_EPOCH + Duration::from_secs(1_709_251_200);
    events.put(id_at(midnight - Duration::from_millis(1), epoch), "before").unwrap();
    events.put(id_at(midnight, epoch), "after").unwrap();
    for time in [
        "2024-03-01",
        "2024-3-1",
        "20240301",
        "2024/03/01",
        "2024/03/01 00:00",
        "2024-03-01 00:00",
        "2024-03-01 00:00:00 UTC",
        "2024-03-01T00:00:00.000Z",
        "2024-02-29T19:00-05:00",
        "2024-03-01 01:00:00 +0100",
        "1 Mar 2024",
        "1 march 2024 0:00",
        "March 1, 2024",
        "Fri, 01 Mar 2024 00:00:00 GMT",
        "@1709251200",
        "1709251200",
        "1709251200000",
    ] {
        let scan = |bound| tool.ok(&format!("scan db events --values-only {bound} '{time}'"));
        assert_eq!([scan("--until"), scan("--since")], ["before\n", "after\n"], "{time}");
    }
    for unclear in ["01/03/2024", "01/03/24", "1.3.2024", "2024-02-30", "60", "soon", ""] {
        tool.run(&format!("scan db events --since '{unclear}'")).fails(USAGE, "span");
    }
    assert_eq!(tool.ok("scan db events --until 1999 --count"), "0\n");
}

#[test]
fn a_span_counts_back_from_now_within_a_prefix() {
    let tool = Tool::new();
    let posts = tool.db().typed_keyspace::<(String, Uid64)>("posts").unwrap();
    for (name, hours) in [("al", 30), ("al", 3), ("al", 0), ("bo", 0)] {
        let id = id_at(SystemTime::now() - Duration::from_secs(hours * 3600), Epoch::default());
        posts.put((name, id), hours.to_string()).unwrap();
    }
    let scan = |times| tool.lines(&format!("scan db posts --values-only --prefix al {times}"));
    assert_eq!(scan("--since 1h"), ["0"]);
    assert_eq!(scan("--since -1d"), ["3", "0"]);
    assert_eq!(scan("--since '2 days ago' --until 1h30m"), ["30", "3"]);
    tool.run("scan db posts --since 1h").fails(FAILURE, "--prefix");
}
