//! Typed values, more key types, paging, estimates and compaction filters.

use std::collections::HashMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use firndb::{Db, ErrorKind, Json, Keyspace, KeyspaceOptions, Postcard, Prefixes, Uid64, Verdict};
use uuid::Uuid;

use crate::Outcome;

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
struct Order {
    item: String,
    count: u32,
}

fn pears(count: u32) -> Order {
    Order { item: "pears".into(), count }
}

fn all<T>(items: impl Iterator<Item = firndb::Result<T>>) -> Vec<T> {
    items.map(Result::unwrap).collect()
}

#[test]
fn every_handle_takes_and_gives_typed_values() -> Outcome {
    let db = Db::temporary()?;
    let orders = db.typed_keyspace::<Uid64>("orders")?.with_codec::<Postcard<Order>>();
    let first = orders.append(pears(1))?;
    let mut batch = db.batch();
    let second = batch.append_with(&orders, |_, _| pears(2));
    batch.commit()?;
    let snapshot = db.snapshot();
    db.transact(|tx| {
        let order = tx.get(&orders, first)?.unwrap();
        tx.put(&orders, first, Order { count: order.count + 10, ..order });
        Ok(())
    })?;
    assert_eq!(snapshot.get_many(&orders, [first])?, [Some(pears(1))]);
    assert_eq!(all(orders.iter()), [(first, pears(11)), (second.get().unwrap(), pears(2))]);
    assert_eq!(orders.pop_first()?, Some((first, pears(11))));
    assert_eq!(orders.wait_first(Duration::ZERO)?.unwrap().1, pears(2));
    Ok(())
}

#[test]
fn a_value_that_does_not_decode_names_its_keyspace_and_key() -> Outcome {
    let db = Db::temporary()?;
    let raw = db.keyspace("orders")?;
    raw.put("7\n", r#"{"item": "pears"}"#)?;
    let orders = raw.with_codec::<Json<Order>>();
    let errors =
        [orders.get("7\n").map(drop), orders.first().map(drop), orders.pop_first().map(drop)];
    for error in errors.map(Result::unwrap_err) {
        assert_eq!(error.kind(), ErrorKind::Decode);
        assert!(
            [r#""7\n""#, r#""orders""#, "`count`"].iter().all(|it| error.to_string().contains(it))
        );
    }
    assert_eq!(all(orders.iter().keys()), ["7\n"]);
    assert!(
        raw.with_codec::<Postcard<u8>>().get("7\n").unwrap_err().to_string().contains("left over")
    );
    Ok(())
}

#[test]
fn a_value_that_does_not_encode_fails_its_whole_commit() -> Outcome {
    let db = Db::temporary()?;
    let raw = db.keyspace("raw")?;
    let mut batch = db.batch();
    batch.put(&raw, "sound", "");
    let maps = raw.with_codec::<Json<HashMap<(u8, u8), u8>>>();
    batch.put(&maps, "JSON has only strings for keys", HashMap::from([((1, 2), 3)]));
    assert_eq!(batch.commit().unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(raw.first()?, None);
    Ok(())
}

#[test]
fn json_keeps_every_finite_float_and_refuses_the_others() -> Outcome {
    let floats = Db::temporary()?.keyspace("floats")?.with_codec::<Json<f64>>();
    floats.put("key", 960.819_461_941_005_3)?;
    assert_eq!(floats.put("key", f64::NAN).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(floats.get("key")?, Some(960.819_461_941_005_3));
    Ok(())
}

#[test]
fn booleans_arrays_and_uuids_are_keys_in_their_own_order() -> Outcome {
    let db = Db::temporary()?;
    let space: Keyspace<(bool, [u8; 2], Uuid)> = db.typed_keyspace("keys")?;
    let sorted = [
        (false, [0, 9], Uuid::max()),
        (false, [1, 0], Uuid::nil()),
        (false, [1, 0], Uuid::max()),
        (true, [0, 0], Uuid::nil()),
    ];
    sorted.iter().rev().try_for_each(|key| space.put(key, ""))?;
    assert_eq!(all(space.iter().keys()), sorted);
    assert_eq!(space.prefix((false, [1, 0])).count(), 2);
    assert_eq!(db.keyspaces()?[0].key_type, "(bool,[u8;2],uuid)");
    db.raw_view("keys")?.put([2; 19], "")?;
    assert!(space.last().unwrap_err().to_string().contains("neither 0 nor 1"));
    Ok(())
}

#[test]
fn ranges_of_leading_fields_take_in_or_leave_out_whole_prefixes() -> Outcome {
    let space: Keyspace<(u8, String, u8)> = Db::temporary()?.typed_keyspace("keys")?;
    for (first, name) in [0, 1, 255].into_iter().flat_map(|first| [(first, "al"), (first, "alice")])
    {
        (0..2).try_for_each(|last| space.put((first, name, last), ""))?;
    }
    assert_eq!(space.range(Prefixes(0..1)).count(), 4);
    assert_eq!(space.range(Prefixes(1..=255)).count(), 8);
    assert_eq!(space.range(Prefixes((Excluded(0), Unbounded))).count(), 8);
    assert_eq!(space.range(Prefixes((Excluded(255), Unbounded))).count(), 0);
    assert_eq!(space.range(Prefixes((0, "alice")..=(1, "al"))).count(), 4);
    space.delete_range(Prefixes(..=1))?;
    assert_eq!(space.first()?.unwrap().0, (255, "al".into(), 0));
    Ok(())
}

#[test]
fn pages_follow_each_other_in_both_directions() -> Outcome {
    let space: Keyspace<(u8, u32)> = Db::temporary()?.typed_keyspace("keys")?;
    (0..3).try_for_each(|group| (0..25).try_for_each(|n| space.put((group, n), "")))?;
    let expected = all(space.prefix(1).keys());
    let mut forward = all(space.prefix(1).after((0, 0)).keys().take(10));
    let mut backward = all(space.prefix(1).before((2, 9)).keys().rev().take(10));
    for _ in 0..3 {
        forward.extend(all(space.prefix(1).after(forward.last().unwrap()).keys().take(10)));
        backward.extend(all(space
            .prefix(1)
            .before(backward.last().unwrap())
            .keys()
            .rev()
            .take(10)));
    }
    backward.reverse();
    assert!(forward == expected && backward == expected);

    let mut begun = space.prefix(1);
    begun.nth(4).zip(begun.nth_back(4)).unwrap().0?;
    assert_eq!(all(begun.after((1, 2)).keys()), expected[5..20]);
    Ok(())
}

#[test]
fn estimates_are_close_in_memtables_and_in_tables() -> Outcome {
    let db = Db::temporary()?;
    let numbers = db.typed_keyspace::<u64>("numbers")?;
    (0..50_000).try_for_each(|n| numbers.put(n * 7919 % 50_000, n.to_le_bytes()))?;
    for _ in 0..2 {
        for (range, entries) in [(0..50_000, 50_000), (10_000..30_000, 20_000), (60_000..70_000, 0)]
        {
            let estimate = numbers.estimate(range)?;
            assert!(estimate.entries.abs_diff(entries) <= entries / 4, "{estimate:?}");
            assert!((8 * entries..=32 * entries).contains(&estimate.bytes), "{estimate:?}");
        }
        db.compact()?;
    }
    assert_eq!(numbers.estimate(..)?.entries, 50_000);
    Ok(())
}

#[test]
fn a_compaction_filter_removes_and_replaces_where_it_is_registered() -> Outcome {
    let dir = tempfile::tempdir()?;
    let filter = |key: &[u8], value: &[u8]| match key {
        b"remove" => Verdict::Remove,
        b"shorten" => Verdict::Replace(value[..2].to_vec()),
        _ => Verdict::Keep,
    };
    let options = Db::options().compaction_filter("tidy", filter);
    let db = options.open(&dir)?;
    let unknown = db.keyspace_with::<u8>("other", KeyspaceOptions::new().compaction_filter("typo"));
    assert!(unknown.unwrap_err().to_string().contains("\"typo\" is not registered"));
    let space: Keyspace =
        db.keyspace_with("raw", KeyspaceOptions::new().compaction_filter("tidy"))?;
    let hour = Duration::from_secs(3600);
    ["keep", "remove", "shorten"]
        .iter()
        .try_for_each(|key| space.put_expiring(key, [7; 5000], hour))?;
    db.close()?;

    let unfiltered = Db::open(&dir)?;
    unfiltered.compact()?;
    assert_eq!(unfiltered.keyspace("raw")?.iter().count(), 3);
    unfiltered.close()?;

    let db = options.open(&dir)?;
    let space = db.keyspace("raw")?;
    let before = db.snapshot();
    db.compact()?;
    let lens = Vec::from_iter(all(space.iter()).into_iter().map(|(key, value)| (key, value.len())));
    assert_eq!(lens, [("keep".into(), 5000), ("shorten".into(), 2)]);
    assert!(space.expiry("shorten")?.is_some() && before.contains(&space, "remove")?);
    Ok(())
}

#[test]
fn a_temporary_database_goes_with_its_last_handle() -> Outcome {
    let db = Db::temporary()?;
    let space = db.keyspace("raw")?;
    let dir: String = serde_json::from_str(format!("{db:?}")[2..].trim_matches(['(', ')']))?;
    drop(db);
    space.put("key", "value")?;
    assert!(std::fs::exists(&dir)?);
    drop(space);
    assert!(!std::fs::exists(&dir)?);
    Ok(())
}
