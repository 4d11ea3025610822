//! The storage's handles in a forked child, which has none of their threads.

use std::panic::{self, AssertUnwindSafe};
use std::time::{Duration, Instant};
use std::{io, thread};

use firndb::Db;
use firndb::raft::LogStore;
use futures_util::FutureExt;
use openraft::Vote;
use openraft::storage::{RaftLogStorage, RaftSnapshotBuilder, RaftStateMachine};
use openraft::type_config::TypeConfigExt;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::common::{Machine, Types, apply, contents, log_id, put, snapshot_bytes};

/// Gives a child its copy of `handles`, checks that `work` ends well there, and returns ours.
#[allow(unsafe_code)]
fn in_child<T>(handles: T, work: impl FnOnce(T)) -> T {
    // SAFETY: the child runs `work` alone, and the C library keeps its allocator usable.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| work(handles)));
        // SAFETY: this ends the child before it can return to the test harness.
        unsafe { libc::_exit(outcome.is_err().into()) }
    }
    assert!(pid > 0, "{}", io::Error::last_os_error());
    let child = Pid::from_raw(pid).unwrap();
    let deadline = Instant::now() + Duration::from_secs(30);
    while Instant::now() < deadline {
        if let Some((_, status)) = waitpid(Some(child), WaitOptions::NOHANG).unwrap() {
            assert_eq!(status.exit_status(), Some(0), "the child failed");
            return handles;
        }
        thread::sleep(Duration::from_millis(10));
    }
    kill_process(child, Signal::KILL).unwrap();
    panic!("the child hangs");
}

#[track_caller]
fn assert_refused<T>(call: impl Future<Output = io::Result<T>>) {
    let result = call.now_or_never().expect("the call waits");
    let error = result.err().expect("the call works");
    assert!(error.to_string().contains("fork"), "{error}");
}

#[test]
fn a_child_can_drop_the_handles_and_its_calls_fail() {
    let dir = tempfile::tempdir().unwrap();
    let db = Db::open(&dir).unwrap();
    let log = LogStore::<Types>::open(&db).unwrap();
    let mut machine = Machine::open(&db).unwrap();
    let bytes = Types::run(async {
        apply(&mut machine, [put(0, "pear", "green")]).await;
        snapshot_bytes(&mut machine).await
    });
    let received = machine.store().receive::<Types>(&bytes[..]).unwrap();

    let handles = in_child((db, log, machine, received), drop);
    let handles = in_child(handles, |(_db, mut log, mut machine, received)| {
        assert_refused(log.save_vote(&Vote::new(1, 1)));
        assert_refused(log.save_committed(Some(log_id(0))));
        assert_refused(log.purge(log_id(0)));
        assert_refused(log.get_log_state());
        assert_refused(machine.applied_state());
        assert_refused(machine.apply(futures_util::stream::iter([Ok((put(1, "a", ""), None))])));
        assert_refused(machine.get_current_snapshot());
        assert_refused(async { machine.get_snapshot_builder().await.build_snapshot().await });
        assert_refused(machine.install_snapshot(&received.meta, received.snapshot));
        assert_refused(async { machine.store().receive::<Types>(&bytes[..]) });
        assert_refused(async { Ok(machine.store().view().get("pear")?) });
    });

    let (_db, mut log, mut machine, received) = handles;
    Types::run(async {
        log.save_vote(&Vote::new(1, 1)).await.unwrap();
        machine.install_snapshot(&received.meta, received.snapshot).await.unwrap();
    });
    assert_eq!(contents(&machine.store()), [("pear".into(), "green".into())]);
}
