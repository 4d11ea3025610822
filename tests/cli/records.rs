//! `put`, `get`, `delete` and `append`, and how keys are spelled.

use std::time::{Duration, SystemTime};

use firndb::{COUNTER, Key, Keyspace, KeyspaceOptions, Uid32, Uid62, Uid64, shorturl::Code};
use serde_json::json;

use crate::tool::{FAILURE, LOCKED, NOT_FOUND, Tool, USAGE};

#[test]
fn a_record_is_put_got_and_deleted() {
    let tool = Tool::new();
    assert_eq!(tool.ok("put db fruit pear green"), "");
    assert_eq!(tool.db().keyspace("fruit").unwrap().get("pear").unwrap().unwrap(), "green");
    assert_eq!(tool.ok("get db fruit pear"), "green");
    assert_eq!(tool.json("get db fruit pear"), json!({ "key": "pear", "value": "green" }));
    tool.ok("delete db fruit pear");
    tool.run("get db fruit pear").fails(NOT_FOUND, r#"no key "pear""#);
    tool.run("delete db fruit pear").fails(NOT_FOUND, r#"no key "pear""#);
    tool.run("get db friut pear").fails(FAILURE, r#"only "fruit""#);
}

#[test]
fn standard_input_keeps_every_byte() {
    let tool = Tool::new();
    let bytes = Vec::from_iter((0..=255).rev().chain(*b"\r\n"));
    tool.feed("put db files left-out", &bytes).text();
    tool.feed("put db files dash -", &bytes).text();
    tool.feed("put db files empty ''", &bytes).text();
    assert_eq!(tool.run("get db files left-out").bytes(), bytes);
    assert_eq!(tool.run("get db files dash").bytes(), bytes);
    assert_eq!(tool.ok("get db files empty"), "");
}

#[test]
fn keys_are_typed_and_printed_as_the_library_has_them() {
    #[track_caller]
    fn check<K: Key>(text: &str, key: K) {
        let tool = Tool::new();
        tool.ok(&format!("put db space --key-type '{}' -- '{text}' first", K::name()));
        tool.ok(&format!("put db space -- '{text}' second"));
        assert_eq!(
            tool.db().typed_keyspace::<K>("space").unwrap().get(key).unwrap().unwrap(),
            "second"
        );
        assert_eq!(tool.ok("scan db space"), format!("{text}\tsecond\n"));
    }
    check("255", u8::MAX);
    check("-170141183460469231731687303715884105728", i128::MIN);
    check("--json", "--json".to_owned());
    check("a,b [é]", "a,b [é]".as_bytes().to_vec());
    check("18446744073709551615", Uid64::MAX);
    check("1z1B22RlGj25", "1z1B22RlGj25".parse::<Uid62>().unwrap());
    check("129", Uid32::try_from(129).unwrap());
    check("-home", "-home".parse::<Code>().unwrap());
    check("true", true);
    check("0x00ff", [0u8, 255]);
    check("00000000-0000-0000-0000-000000000007", uuid::Uuid::from_u128(7));
    check("-3,alice,7", (-3i16, "alice".to_owned(), Uid64::from(7)));
    check(r#"["a,b",1]"#, ("a,b".to_owned(), 1u8));
    check(r#"[{"base64":"AP8="},""]"#, (vec![0u8, 255], String::new()));
}

#[test]
fn negative_numbers_and_binary_keys_need_no_quoting() {
    let tool = Tool::new();
    tool.ok("put db floors -2 -5 --key-type i32");
    assert_eq!(tool.json("get db floors -2"), json!({ "key": -2, "value": "-5" }));
    tool.ok("put db hashes 00ff0a found --hex");
    assert_eq!(tool.db().keyspace("hashes").unwrap().get([0, 255, 10]).unwrap().unwrap(), "found");
    assert_eq!(tool.ok("scan db hashes --hex --keys-only"), "0x00ff0a\n");
    assert_eq!(tool.ok("get db hashes 0x00FF0A --hex"), "found");
}

#[test]
fn an_applications_own_key_type_is_spelled_in_hex() {
    let tool = Tool::new();
    tool.db().raw_view_with("seats", "seat", KeyspaceOptions::new()).unwrap();
    tool.ok("put db seats 0x0107 taken");
    assert_eq!(tool.ok("scan db seats"), "0x0107\ttaken\n");
    tool.run("get db seats east").fails(FAILURE, "hex");
}

#[test]
fn the_fields_around_an_applications_own_type_are_spelled_as_they_are() {
    for (key_type, stored, text, json) in [
        ("(string,seat,u8)", "616c000101072a", "al,0x0107,42", json!(["al", {"hex": "0107"}, 42])),
        (
            "(seat,[u8;1],bool)",
            "0107ff01",
            "0x0107,0xff,true",
            json!([{"hex": "0107"}, {"hex": "ff"}, true]),
        ),
        // Nothing tells where the seat ends and the string starts.
        ("(u8,seat,string)", "2a0107610001", "42,0x0107610001", json!([42, {"hex": "0107610001"}])),
    ] {
        let tool = Tool::new();
        tool.db().raw_view_with("k", key_type, KeyspaceOptions::new()).unwrap();
        tool.ok(&format!("put db k {text} taken"));
        assert_eq!(tool.ok(&format!("get db k 0x{stored}")), "taken");
        assert_eq!(tool.json("scan db k --keys-only")["key"], json);
        tool.feed("import copy -", tool.ok("export db")).text();
        let first = text.split(',').next().unwrap();
        assert_eq!(tool.lines(&format!("scan copy k --prefix {first} --keys-only")), [text]);
    }
}

#[test]
fn a_refused_put_creates_nothing() {
    let tool = Tool::new();
    tool.run("put db n 256 v --key-type u8").fails(FAILURE, "not a key of type u8");
    tool.run("put db n alice v --key-type string,u8").fails(FAILURE, "lacks 1 field");
    tool.run("put db n a,1,2 v --key-type string,u8").fails(FAILURE, "too many fields");
    tool.run("put db n 1 v --key-type float").fails(USAGE, "uid64");
    tool.run("put db n key --tll").fails(USAGE, "--tll");
    tool.run("put db n key v --ttl 0s").fails(USAGE, "above zero");
    assert!(!tool.path("db").exists());
    tool.ok("put db n 1 v --key-type u8");
    tool.run("put db n 1 v --key-type u16").fails(FAILURE, "has u8 keys, not u16");
    tool.run("append db n v").fails(FAILURE, "has u8 keys, not uid64");
}

#[test]
fn a_ttl_becomes_the_expiry() {
    let tool = Tool::new();
    let week = Duration::from_secs(7 * 86_400);
    let earliest = SystemTime::now() + week - Duration::from_millis(1);
    tool.ok("put db sessions abc user --ttl 7d");
    let expiry = tool.db().keyspace("sessions").unwrap().expiry("abc").unwrap().unwrap();
    assert!((earliest..=SystemTime::now() + week).contains(&expiry));
}

#[test]
fn a_counter_stays_a_counter() {
    let tool = Tool::new();
    let hits = || -> Keyspace {
        tool.db().keyspace_with("hits", KeyspaceOptions::new().merge_operator(COUNTER)).unwrap()
    };
    hits();
    tool.ok("put db hits home -40");
    tool.run("put db hits home many").fails(FAILURE, "counters");
    hits().increment("home", 2).unwrap();
    assert_eq!(hits().counter("home").unwrap(), -38);
}

#[test]
fn append_prints_ascending_ids() {
    let tool = Tool::new();
    let first: Uid64 = tool.ok("append db events one").trim().parse().unwrap();
    let second: Uid64 =
        tool.feed("append db events --business 5", "two").text().trim().parse().unwrap();
    assert_eq!(second.business().get(), 5);
    assert_eq!(tool.ok("scan db events"), format!("{first}\tone\n{second}\ttwo\n"));
}

#[test]
fn readers_work_beside_an_application_and_writers_are_told_why_not() {
    let tool = Tool::new();
    let db = tool.db();
    db.keyspace("fruit").unwrap().put("pear", "green").unwrap();
    for line in ["get db fruit pear", "scan db fruit", "export db"] {
        assert!(tool.ok(line).contains("green"), "{line}");
    }
    for line in ["stats db", "keyspaces db", "verify db", "checkpoint db copy"] {
        tool.ok(line);
    }
    for line in [
        "put db fruit a b",
        "delete db fruit pear",
        "append db log a",
        "import db - --keyspace k --new-ids",
        "compact db",
        "repair db new",
        "url shorten db https://example.com/",
    ] {
        tool.run(line).fails(LOCKED, "Another program is using this database");
    }
}

#[test]
fn only_commands_that_store_create_a_database() {
    let tool = Tool::new();
    for line in [
        "get db k a",
        "delete db k a",
        "scan db k",
        "export db",
        "keyspaces db",
        "stats db",
        "verify db",
        "repair db new",
        "compact db",
        "checkpoint db new",
        "url resolve db abc",
    ] {
        tool.run(line).fails(FAILURE, "there is no database");
    }
    assert_eq!(tool.path("").read_dir().unwrap().count(), 0);
}
