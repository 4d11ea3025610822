//! An event log that keeps one second of history, with a follower that misses nothing.

use std::error::Error;
use std::thread;
use std::time::Duration;

use firndb::{Db, Durability, Keyspace, KeyspaceOptions, Uid64};

const WRITERS: usize = 3;
const EVENTS_EACH: usize = 100;

fn main() -> Result<(), Box<dyn Error>> {
    let dir = tempfile::tempdir()?;
    let db = Db::options().durability(Durability::Deferred).open(&dir)?;
    let one_second = KeyspaceOptions::new().retention(Duration::from_secs(1));
    let events: Keyspace<Uid64> = db.keyspace_with("events", one_second)?;

    let followed = thread::scope(|scope| -> firndb::Result<usize> {
        let events = &events;
        let writers: Vec<_> = (0..WRITERS).map(|n| scope.spawn(move || write(n, events))).collect();
        let followed = follow(events)?;
        writers.into_iter().try_for_each(|writer| writer.join().expect("a writer panicked"))?;
        Ok(followed)
    })?;

    println!("{} events were written, and the follower saw {followed}", WRITERS * EVENTS_EACH);
    println!("{} are still within the retention", events.iter().keys().count());
    thread::sleep(Duration::from_secs(1));
    println!("a second later, {} are", events.iter().keys().count());
    Ok(())
}

fn write(writer: usize, events: &Keyspace<Uid64>) -> firndb::Result<()> {
    for n in 0..EVENTS_EACH {
        events.append(format!("event {n} from writer {writer}"))?;
        thread::sleep(Duration::from_millis(15));
    }
    Ok(())
}

/// Counts events until none has come for a while. IDs become visible in ascending order, so asking
/// for the one after the last seen skips none, however many threads append.
fn follow(events: &Keyspace<Uid64>) -> firndb::Result<usize> {
    let mut last_seen = Uid64::MIN;
    let mut count = 0;
    while let Some((id, _event)) = events.wait_after(last_seen, Duration::from_millis(400))? {
        (last_seen, count) = (id, count + 1);
    }
    Ok(count)
}
