//! Backups and changes, from another process than the application's.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use firndb::{Db, Keyspace, ManualClock, Repository, Uid64};
use serde_json::{Value, json};

use crate::tool::{DAMAGE, FAILURE, Tool, USAGE};

const PATIENCE: Duration = Duration::from_secs(120);

/// A command that runs until it drops.
struct Following {
    child: Child,
    lines: Receiver<String>,
}

impl Following {
    fn start(tool: &Tool, line: &str) -> Self {
        let mut child =
            tool.command(line).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = channel();
        thread::spawn(move || stdout.lines().try_for_each(|line| sender.send(line.unwrap())));
        Self { child, lines }
    }

    fn line(&self) -> String {
        self.lines.recv_timeout(PATIENCE).unwrap()
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

#[test]
fn points_are_added_listed_pruned_and_restored() {
    let tool = Tool::new();
    let fruit = tool.db().keyspace("fruit").unwrap();
    for (number, colour) in (1..).zip(["green", "yellow", "brown"]) {
        fruit.put("pear", colour).unwrap();
        assert_eq!(tool.json("backup db repo")["point"], number);
    }
    assert_eq!(tool.lines("backups repo").len(), 4);
    tool.ok("restore repo first --point 1");
    assert_eq!(tool.ok("get first fruit pear"), "green");
    assert_eq!(tool.json("backups repo --keep-last 2")["points"], 1);
    tool.run("restore repo gone --point 1").fails(FAILURE, "has no restore point 1");
    tool.run("restore repo gone --at 2020-01-01").fails(FAILURE, "has nothing that early");
    tool.ok("restore repo new");
    assert_eq!(tool.ok("get new fruit pear"), "brown");
    tool.run("restore repo new").fails(FAILURE, "is not empty");
    tool.run("backup new repo").fails(FAILURE, "another database");
    tool.run("backup db new").fails(FAILURE, "is a database, not a backup repository");
    tool.run("backups nowhere").fails(FAILURE, "there is no backup repository");
    tool.run("backups repo --keep-last 0").fails(USAGE, "0");

    assert_eq!(tool.ok("backups repo --verify"), "No damage found.\n");
    let chunks = std::fs::read_dir(tool.path("repo/chunks")).unwrap();
    let newest = chunks.map(|entry| entry.unwrap().path()).max().unwrap();
    std::fs::remove_file(&newest).unwrap();
    tool.run("backups repo --verify").fails(DAMAGE, "damaged in 1 place");
    let name = newest.file_name().unwrap().to_str().unwrap();
    tool.run("restore repo newer")
        .fails(DAMAGE, name)
        .fails(DAMAGE, "the latest that can be restored");
}

#[test]
fn a_followed_database_is_restored_to_just_before_a_bad_delete() {
    let tool = Tool::new();
    let db = tool.db();
    let users = db.keyspace("users").unwrap();
    let repository = Repository::open(tool.path("repo")).unwrap();
    let await_backup = || {
        let began = Instant::now();
        let last = || Some(repository.spans().ok()?.last()?.last.position);
        while last() < Some(db.position()) {
            assert!(began.elapsed() < PATIENCE);
            thread::sleep(Duration::from_millis(10));
        }
    };
    let _backup = Following::start(&tool, "backup db repo --follow");
    await_backup();
    users.put("user 7", "Seven").unwrap();
    thread::sleep(Duration::from_millis(2));
    users.delete_prefix("user").unwrap();
    await_backup();

    let delete: Value = serde_json::from_str(tool.lines("changes db").last().unwrap()).unwrap();
    assert_eq!(delete["op"], "delete_range");
    tool.ok(&format!("restore repo before --at {}", delete["time"].as_str().unwrap()));
    assert_eq!(tool.lines("scan before users"), ["user 7\tSeven"]);
    let listed = tool.json("backups repo --deletes-since 1h");
    assert_eq!([&listed["time"], &listed["start"]], [&delete["time"], &delete["start"]]);
    tool.ok(&format!("restore repo undone --position {}", listed["before"]));
    assert_eq!(tool.ok("get undone users 'user 7'"), "Seven");
    tool.ok("restore repo after");
    assert_eq!(tool.ok("scan after users"), "");
}

#[test]
fn changes_are_json_lines() {
    let tool = Tool::new();
    let clock = ManualClock::new(UNIX_EPOCH + Duration::from_secs(1_800_000_000));
    let db = Db::options().clock(clock).open(tool.path("db")).unwrap();
    let floors: Keyspace<i32> = db.typed_keyspace("floors").unwrap();
    floors.put(-2, "garage").unwrap();
    let after_the_put = db.position();
    floors.delete(-2).unwrap();
    db.drop_keyspace("floors").unwrap();

    let parse = |line: String| serde_json::from_str::<Value>(&line).unwrap();
    let lines = Vec::from_iter(tool.lines("changes db").into_iter().map(parse));
    assert_eq!(
        Vec::from_iter(lines.iter().map(|line| &line["op"])),
        ["define", "put", "delete", "drop"]
    );
    let time = "2027-01-15T08:00:00Z";
    let put = json!({ "position": 2, "time": time, "keyspace": "floors", "op": "put", "key": -2, "value": "garage" });
    assert_eq!(lines[1], put);
    assert_eq!(tool.lines(&format!("changes db --after {after_the_put}")).len(), 2);
    tool.run("changes db --after 999").fails(FAILURE, "ahead of the database");
    db.flush().unwrap();
    tool.run("changes db --after 1").fails(FAILURE, "no longer kept");
}

#[test]
fn following_goes_on_across_the_writers_restart() {
    let tool = Tool::new();
    let open = || tool.db().typed_keyspace::<Uid64>("log").unwrap();
    open().append("old").unwrap();
    let scan = Following::start(&tool, "scan db log --follow --values-only");
    let changes = Following::start(&tool, "changes db --follow --after 1");
    for entry in ["old", "new", "newer"] {
        if entry != "old" {
            open().append(entry).unwrap();
        }
        assert_eq!(scan.line(), entry);
        assert!(changes.line().contains(&format!("\"value\":\"{entry}\"")));
    }
}
