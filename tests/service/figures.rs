//! What `Stats` counts.

use firndb::Db;

use crate::{Outcome, synced};

#[test]
fn stats_count_commits_syncs_conflicts_reads_and_snapshots() -> Outcome {
    let (dir, db) = synced()?;
    let numbers = db.typed_keyspace::<u64>("numbers")?;
    (0..100).try_for_each(|n| numbers.put(2 * n, "value"))?;
    let written = db.stats()?;
    assert!(written.commits == 101 && written.syncs >= 101);
    let latency = written.commit_latency;
    assert!(
        !latency.p50.is_zero() && [latency.p50, latency.p90, latency.p99, latency.max].is_sorted()
    );
    assert!(written.sync_latency.p50 <= latency.max);

    db.flush()?;
    (0..199).try_for_each(|n| numbers.get(n).map(drop))?;
    let snapshot = db.snapshot();
    let mut tx = db.transaction();
    tx.get(&numbers, 0)?;
    tx.delete(&numbers, 2);
    let read = db.stats()?;
    assert!(read.reads == 200 && (90..=99).contains(&read.filter_hits));
    assert!(read.snapshots == 2 && read.oldest_snapshot.is_some());

    numbers.delete(0)?;
    assert!(tx.commit().is_err());
    drop(snapshot);
    let stats = db.stats()?;
    assert_eq!((stats.conflicts, stats.snapshots, stats.oldest_snapshot), (1, 0, None));

    let json = serde_json::to_value(&stats)?;
    assert!(json["write_error"].is_null() && json["keyspaces"][0]["info"]["name"] == "numbers");
    let of_a_reader = serde_json::to_value(Db::options().read_only(true).open(&dir)?.stats()?)?;
    assert_eq!(of_a_reader["write_error"]["kind"], "ReadOnly");
    Ok(())
}
