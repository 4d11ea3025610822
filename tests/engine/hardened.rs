//! The library runs under the system-call filter of a hardened service.
#![allow(unsafe_code)]

use std::io;

use firndb::{Db, Keyspace};
use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};
use tempfile::tempdir;

use crate::process::{Child, await_kill, role};
use crate::support::*;

/// systemd's `@resources`, and the calls of `@privileged` that have to do with files.
const FORBIDDEN: &[c_long] = &[
    libc::SYS_ioprio_set,
    libc::SYS_mbind,
    libc::SYS_migrate_pages,
    libc::SYS_move_pages,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
    libc::SYS_set_mempolicy,
    libc::SYS_setpriority,
    libc::SYS_setrlimit,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_open_by_handle_at,
    libc::SYS_quotactl,
];

/// Makes any of `calls` kill the process, if this thread or one that it starts makes it.
fn forbid(calls: &[c_long]) -> io::Result<()> {
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let load_number = step(BPF_LD | BPF_W | BPF_ABS, 0, 0);
    let mut steps = vec![load_number];
    for &call in calls {
        steps.push(step(BPF_JMP | BPF_JEQ | BPF_K, call as u32, 1));
        steps.push(step(BPF_RET | BPF_K, libc::SECCOMP_RET_KILL_PROCESS, 0));
    }
    steps.push(step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0));
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the call takes no memory.
    if unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize) } != 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the program and its steps outlive the call, which copies them.
    if unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

#[test]
fn a_whole_life_makes_no_call_that_hardened_services_forbid() -> Outcome {
    let Some((root, _)) = role() else {
        let root = tempdir()?;
        return Child::spawn(&root, 0)?.kill_when_done();
    };
    forbid(FORBIDDEN)?;
    for (name, options) in [("default", Db::options()), ("deferred", deferred(MIB))] {
        let dir = root.join(name);
        let db = options.open(&dir)?;
        let numbers: Keyspace<u64> = db.typed_keyspace("numbers")?;
        (0..200).try_for_each(|n| numbers.put(n, noise(n, 100 * n as usize)))?;
        db.compact()?;
        assert_eq!(all(numbers.iter()).len(), 200);
        db.checkpoint(dir.with_extension("checkpoint"))?;
        read_only(&dir)?.backup(dir.with_extension("backup"))?;
        db.close()?;
        assert_intact(&dir);
        Db::repair(&dir, dir.with_extension("repaired"))?;
    }
    await_kill()
}
