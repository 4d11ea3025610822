//! Real file systems that run full, are read-only or are not local. Each test mounts its own, which
//! takes root.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use firndb::{Db, Durability, ErrorKind, Keyspace, Options};
use tempfile::{TempDir, tempdir};

use crate::process::{Child, await_kill, count_maps_of, role};
use crate::support::*;

const DISK: usize = 32 * MIB;
const SMALLEST_XFS: usize = 300 * MIB;

/// A scratch file system, which is unmounted when this drops.
struct Disk {
    root: PathBuf,
    _scratch: TempDir,
}

fn run(program: &str, options: &[&str], paths: &[&dyn AsRef<OsStr>]) -> Outcome {
    let status = Command::new(program).args(options).args(paths).status()?;
    if status.success() { Ok(()) } else { Err(format!("{program} failed: {status}").into()) }
}

impl Disk {
    fn mount(kind: &str) -> Outcome<Self> {
        let scratch = tempdir()?;
        let root = scratch.path().join("root");
        let backing = scratch.path().join("backing");
        fs::create_dir(&root)?;
        let from_image = |len: usize, mkfs: &str, options: &[&str]| {
            fs::File::create(&backing)?.set_len(len as u64)?;
            run(mkfs, options, &[&backing])?;
            run("mount", &["-o", "loop"], &[&backing, &root])
        };
        match kind {
            "ext4" => from_image(DISK, "mkfs.ext4", &["-q", "-b", "4096", "-m", "0"])?,
            "xfs" => from_image(SMALLEST_XFS, "mkfs.xfs", &["-q", "-m", "reflink=1"])?,
            "fuse" => {
                fs::create_dir(&backing)?;
                run("bindfs", &[], &[&backing, &root])?;
            }
            _ => run("mount", &["-t", kind, "-o", &format!("size={DISK}"), kind], &[&root])?,
        }
        Ok(Self { root, _scratch: scratch })
    }

    fn top_up(&self) -> Outcome {
        top_up(&self.root)
    }
}

/// Takes all the space that is left.
fn top_up(root: &Path) -> Outcome {
    let mut file = fs::File::options().append(true).create(true).open(root.join("ballast"))?;
    loop {
        match file.write_all(&[1; 4096]) {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => return Ok(()),
            written => written?,
        }
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        if let Err(error) = run("umount", &["--lazy"], &[&self.root]) {
            eprintln!("{error}");
        }
    }
}

/// Puts the values from `next` on until the disk is full, and returns the first that failed.
fn fill(numbers: &Keyspace<u64>, len: usize, mut next: u64) -> u64 {
    loop {
        if let Err(error) = numbers.put(scattered(next), noise(next, len)) {
            let cause = error.io_error().map(io::Error::kind);
            assert_eq!(
                (error.kind(), cause),
                (ErrorKind::Io, Some(io::ErrorKind::StorageFull)),
                "{error}"
            );
            return next;
        }
        next += 1;
    }
}

fn assert_holds(numbers: &Keyspace<u64>, len: usize, count: u64) {
    assert!((0..count).all(|n| numbers.get(scattered(n)).unwrap().unwrap() == noise(n, len)));
    assert!((count..=count + 1).contains(&(all(numbers.iter().keys()).len() as u64)));
}

fn run_out_of_space(kind: &str, options: &Options, len: usize) -> Outcome {
    let disk = Disk::mount(kind)?;
    let dir = disk.root.join("db");
    let ballast = disk.root.join("ballast");
    fs::write(&ballast, vec![1; 20 * MIB])?;
    let db = options.open(&dir)?;
    let numbers = db.typed_keyspace("numbers")?;
    let first = fill(&numbers, len, 0);
    assert!(first > 0);
    assert_holds(&numbers, len, first);

    // Writes resume by themselves.
    fs::write(&ballast, vec![1; MIB]).or_else(|_| fs::write(&ballast, ""))?;
    let second = fill(&numbers, len, first);
    assert!(second > first);

    // With no byte to spare it closes, opens and reads.
    disk.top_up()?;
    db.close()?;
    disk.top_up()?;
    let db = options.open(&dir)?;
    let numbers = db.typed_keyspace("numbers")?;
    assert_holds(&numbers, len, second);
    assert_holds(&read_only(&dir)?.typed_keyspace("numbers")?, len, second);
    db.close()?;
    assert_intact(&dir);
    println!("{kind}: full after {first} values of {len} bytes, and again after {second}");
    Ok(())
}

fn run_out_of_space_in_each_mode(kind: &str) -> Outcome {
    run_out_of_space(kind, &deferred(256 * MIB), 200)?;
    run_out_of_space(kind, &deferred(4 * MIB), 200)?;
    run_out_of_space(kind, &deferred(4 * MIB).memory_map(false), 1000)?;
    run_out_of_space(kind, &Db::options().durability(Durability::Synced), 20 * KIB)
}

#[test]
#[ignore = "mounts a file system"]
fn needs_root_to_fill_ext4() -> Outcome {
    run_out_of_space_in_each_mode("ext4")
}

#[test]
#[ignore = "mounts a file system"]
fn needs_root_to_fill_tmpfs() -> Outcome {
    run_out_of_space_in_each_mode("tmpfs")
}

#[test]
#[ignore = "mounts a file system"]
fn needs_root_to_delete_on_a_full_disk() -> Outcome {
    type Removal = fn(&Db, &Keyspace<u64>) -> firndb::Result<()>;
    let removals: [Removal; 3] = [
        |db, _| db.drop_keyspace("numbers").map(drop),
        |_, numbers| numbers.clear(),
        |_, numbers| numbers.delete_range(1 << 60..),
    ];
    for (kind, remove) in
        ["ext4", "tmpfs"].into_iter().flat_map(|kind| removals.map(|it| (kind, it)))
    {
        let disk = Disk::mount(kind)?;
        let db = deferred(256 * MIB).open(disk.root.join("db"))?;
        let numbers = db.typed_keyspace("numbers")?;
        let count = fill(&numbers, 200, 0);
        disk.top_up()?;
        remove(&db, &numbers)?;
        let others = db.typed_keyspace("others")?;
        (0..count / 2).try_for_each(|n| others.put(scattered(n), noise(n, 200)))?;
        assert_holds(&others, 200, count / 2);
    }
    Ok(())
}

#[test]
#[ignore = "mounts a file system"]
fn needs_root_to_read_from_a_read_only_medium() -> Outcome {
    let disk = Disk::mount("ext4")?;
    Db::open(&disk.root)?.keyspace("raw")?.put("key", "value")?;
    run("mount", &["-o", "remount,ro"], &[&disk.root])?;
    assert_fails(Db::open(&disk.root), ErrorKind::Io, "firndb.lock");
    let db = read_only(&disk.root)?;
    let elsewhere = tempdir()?;
    db.checkpoint(&elsewhere)?;
    for db in [db, Db::open(&elsewhere)?] {
        assert_eq!(db.keyspace("raw")?.get("key")?.unwrap(), "value");
    }
    Ok(())
}

#[test]
#[ignore = "mounts a file system"]
fn needs_root_to_fill_xfs_after_a_copy_has_shared_the_logs_blocks() -> Outcome {
    let Some((root, _)) = role() else {
        let disk = Disk::mount("xfs")?;
        return Child::spawn(&disk.root, 0)?.kill_when_done();
    };
    let dir = root.join("db");
    let db = Db::options().durability(Durability::Deferred).open(&dir)?;
    let numbers = db.typed_keyspace("numbers")?;
    (0..100).try_for_each(|n| numbers.put(scattered(n), noise(n, 200)))?;
    eventually("no file vanishes under the copy", || {
        run("cp", &["-r", "--reflink=always"], &[&dir, &root.join("copy")]).is_ok()
    });
    top_up(&root)?;
    let count = fill(&numbers, 200, 100);
    assert_holds(&numbers, 200, count);
    fs::remove_file(root.join("ballast"))?;
    eventually("writes resume", || numbers.put(scattered(count), noise(count, 200)).is_ok());
    db.close()?;
    assert_holds(&Db::open(&dir)?.typed_keyspace("numbers")?, 200, count + 1);
    await_kill()
}

#[test]
#[ignore = "mounts a file system"]
fn needs_root_to_see_that_nothing_on_fuse_is_mapped() -> Outcome {
    for (kind, mapped) in [("tmpfs", true), ("fuse", false)] {
        let disk = Disk::mount(kind)?;
        let db = deferred(MIB).open(&disk.root)?;
        let numbers = db.typed_keyspace("numbers")?;
        (0..2000).try_for_each(|n| numbers.put(scattered(n), noise(n, 200)))?;
        db.compact()?;
        assert_holds(&numbers, 200, 2000);
        let reader = read_only(&disk.root)?;
        assert_holds(&reader.typed_keyspace("numbers")?, 200, 2000);
        assert_eq!(count_maps_of(&disk.root)? > 0, mapped, "{kind}");
        assert_fails(Db::open(&disk.root), ErrorKind::Locked, "already open");
        db.close()?;
        assert_intact(&disk.root);
    }
    Ok(())
}
