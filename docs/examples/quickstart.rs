//! Appends a million events, reopens the database, and reads them by ID, by time and newest first.

use std::error::Error;
use std::time::Instant;

use firndb::{Db, Durability, Keyspace, Uid64};

const EVENTS: usize = 1_000_000;

fn main() -> Result<(), Box<dyn Error>> {
    let dir = tempfile::tempdir()?;
    let values: Vec<String> = (0..EVENTS).map(event).collect();

    // A deferred commit survives a killed process at once, and a power cut within a second.
    let db = Db::options().durability(Durability::Deferred).open(&dir)?;
    let events: Keyspace<Uid64> = db.typed_keyspace("events")?;
    let began = Instant::now();
    let ids = values.iter().map(|value| events.append(value)).collect::<Result<Vec<_>, _>>()?;
    report(ids.len(), "appended, one commit each", began);
    db.close()?;

    let began = Instant::now();
    let db = Db::open(&dir)?;
    let events: Keyspace<Uid64> = db.typed_keyspace("events")?;
    let bytes: u64 = db.stats()?.keyspaces[0].levels.iter().map(|level| level.bytes).sum();
    println!("reopened {} MB of tables in {:.1?}", bytes / 1_000_000, began.elapsed());

    let began = Instant::now();
    let mut found = 0;
    for n in (0..EVENTS).map(|n| n * 7919 % EVENTS) {
        found += usize::from(events.get(ids[n])?.is_some());
    }
    report(found, "read by ID, in scattered order", began);

    let began = Instant::now();
    let mut found = 0;
    for entry in events.between(events.time_of(ids[EVENTS / 4])..events.time_of(ids[EVENTS / 2])) {
        entry?;
        found += 1;
    }
    report(found, "read by time range", began);

    println!("the newest three:");
    for entry in events.iter().rev().take(3) {
        let (id, value) = entry?;
        println!("  {id} {}", String::from_utf8_lossy(&value));
    }
    Ok(())
}

fn event(n: usize) -> String {
    let user = n % 9973;
    let page = n % 257;
    let action = ["view", "click", "search", "purchase"][n % 4];
    format!(r#"{{"n":{n},"user":{user},"action":"{action}","page":"/products/{page}"}}"#)
}

fn report(count: usize, what: &str, began: Instant) {
    let took = began.elapsed();
    let millions = count as f64 / 1e6 / took.as_secs_f64();
    println!("{count} events {what}: {took:.0?}, {millions:.1} million a second");
}
