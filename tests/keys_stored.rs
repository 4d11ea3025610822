//! Typed keys, through a real database.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use firndb::{BusinessId, Uid62, Uid64, Uid64Generator};
use firndb::{Db, Durability, Epoch, ErrorKind, Iter, Key, KeyBuf, Keyspace, ManualClock, Result};
use tempfile::TempDir;

fn open(dir: &TempDir) -> Db {
    Db::options().durability(Durability::Deferred).open(dir).unwrap()
}

fn keys<K: Key>(entries: Iter<K>) -> Vec<K> {
    entries.map(|entry| entry.unwrap().0).collect()
}

#[test]
fn a_users_posts_come_newest_first_and_by_time() -> Result<()> {
    let dir = TempDir::new().unwrap();
    let posts: Keyspace<(String, Uid64)> = open(&dir).typed_keyspace("posts")?;
    let start = SystemTime::from(Epoch::from_year(2020)?);
    let hour = Duration::from_secs(3600);
    let clock = ManualClock::new(start);
    let ids = Uid64Generator::with_clock(Epoch::default(), BusinessId::default(), clock.clone());
    for n in 0..4 {
        for user in ["", "a", "al", "al\0", "alice"] {
            posts.put((user, ids.generate()?), format!("{user} {n}"))?;
        }
        clock.advance(hour);
    }

    let newest = posts.prefix("al").rev().map(|post| Ok(post?.1)).collect::<Result<Vec<_>>>()?;
    assert_eq!(newest, ["al 3", "al 2", "al 1", "al 0"]);

    let (from, to) = Uid64::range(ids.epoch(), start + hour..start + 3 * hour);
    let by_time = keys(posts.range((from.map(|id| ("al", id)), to.map(|id| ("al", id)))));
    let by_time: Vec<_> =
        by_time.iter().map(|(user, id)| (&**user, id.time(ids.epoch()))).collect();
    assert_eq!(by_time, [("al", start + hour), ("al", start + 2 * hour)]);

    posts.delete_prefix("al")?;
    assert_eq!((posts.prefix("al").count(), posts.iter().count()), (0, 16));
    Ok(())
}

#[test]
fn ranges_and_prefixes_match_a_sorted_set_in_memory_and_on_disk() -> Result<()> {
    type Triple = (i8, Vec<u8>, i64);
    let mut rng = Rng::with_seed(1);
    let mut random = || -> Triple {
        let bytes = (0..rng.usize(..4)).map(|_| rng.choice([0, 1, 0xFF]).unwrap()).collect();
        (rng.choice([i8::MIN, -1, 0, i8::MAX]).unwrap(), bytes, rng.i64(-3..3))
    };
    let dir = TempDir::new().unwrap();
    let mut model = BTreeSet::new();
    for _ in 0..3 {
        let db = open(&dir);
        let space: Keyspace<Triple> = db.typed_keyspace("triples")?;
        for key in (0..200).map(|_| random()) {
            space.put(&key, "")?;
            model.insert(key);
        }
        for (a, b) in (0..200).map(|_| (random(), random())) {
            let expect = |keep: &dyn Fn(&&Triple) -> bool| -> Vec<_> {
                model.iter().filter(keep).cloned().collect()
            };
            assert_eq!(keys(space.range(&a..&b)), expect(&|key| (&a..&b).contains(key)));
            assert_eq!(keys(space.prefix(a.0)), expect(&|key| key.0 == a.0));
            assert_eq!(keys(space.prefix((a.0, &a.1))), expect(&|k| k.0 == a.0 && k.1 == a.1));
        }
        db.flush()?;
    }
    Ok(())
}

#[test]
fn uid62_keys_sort_by_time_though_their_texts_do_not() -> Result<()> {
    let dir = TempDir::new().unwrap();
    let space: Keyspace<Uid62> = open(&dir).typed_keyspace("ids")?;
    let older = Uid62::from_parts(9, 9, 9, 61)?;
    let newer = Uid62::from_parts(1, 0, 0, 62)?;
    assert!(older.to_string() > newer.to_string());
    space.put(newer, "")?;
    space.put(older, "")?;
    assert_eq!(keys(space.iter()), [older, newer]);
    Ok(())
}

/// Sorts from the highest score down.
#[derive(Debug, PartialEq)]
struct Score(u32);

impl Key for Score {
    fn name() -> String {
        "score".into()
    }

    fn encode(&self, out: &mut KeyBuf) {
        (!self.0).encode(out);
    }

    fn decode(input: &mut &[u8]) -> Result<Self> {
        Ok(Self(!u32::decode(input)?))
    }
}

#[test]
fn a_type_of_ones_own_is_a_key_a_field_and_a_prefix() -> Result<()> {
    let dir = TempDir::new().unwrap();
    let board: Keyspace<(Score, String)> = open(&dir).typed_keyspace("board")?;
    for (score, team) in [(1, "red"), (300, "blue"), (20, "green")] {
        board.put((Score(score), team), "")?;
    }
    assert_eq!(board.first()?.unwrap().0, (Score(300), "blue".into()));
    assert_eq!(keys(board.prefix(Score(20))), [(Score(20), "green".into())]);
    Ok(())
}

#[test]
fn another_type_is_refused_and_a_foreign_key_is_an_error() -> Result<()> {
    let dir = TempDir::new().unwrap();
    open(&dir).typed_keyspace::<u16>("numbers")?.put(5, "five")?;
    let db = open(&dir);
    assert_eq!(db.typed_keyspace::<i16>("numbers").unwrap_err().kind(), ErrorKind::InvalidInput);

    let typed = db.typed_keyspace::<u16>("numbers")?;
    let raw = db.raw_view("numbers")?;
    assert_eq!((typed.get(5)?, raw.get([0, 5])?), (Some("five".into()), Some("five".into())));
    raw.put([9], "")?;
    assert!(typed.last().unwrap_err().to_string().contains("not a key of type u16"));
    Ok(())
}

#[test]
fn a_string_key_has_the_whole_size_limit() -> Result<()> {
    let dir = TempDir::new().unwrap();
    let space: Keyspace<String> = open(&dir).typed_keyspace("strings")?;
    let longest = "\0".repeat(64 << 10);
    space.put("", "")?;
    space.put(&longest, "")?;
    assert_eq!(space.put(format!("{longest}a"), "").unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(keys(space.iter()), [String::new(), longest]);
    Ok(())
}
