//! A database acts only on the folder that it opened, and only on its own files there.

use std::fs;

use firndb::Db;
use tempfile::tempdir;

use crate::support::*;

#[test]
fn what_tools_and_desktops_leave_in_a_folder_does_not_count() -> Outcome {
    let (source, db) = fresh(Db::options())?;
    db.keyspace("raw")?.put("key", "value")?;
    let closed = tempdir()?;
    db.backup(&closed)?;
    let names = [".gitkeep", ".gitignore", "Thumbs.db", "desktop.ini", "Desktop.INI", "._keep"];
    for name in names {
        let targets = [tempdir()?, tempdir()?, tempdir()?, tempdir()?];
        for target in &targets {
            fs::write(target.path().join(name), "theirs")?;
            fs::create_dir(target.path().join("lost+found"))?;
        }
        Db::open(&targets[0])?.keyspace("raw")?.put("key", "value")?;
        db.checkpoint(&targets[1])?;
        db.backup(&targets[2])?;
        Db::repair(&closed, &targets[3])?;
        for target in &targets {
            assert_eq!(Db::open(target)?.keyspace("raw")?.get("key")?.unwrap(), "value");
            assert_eq!(fs::read(target.path().join(name))?, b"theirs");
        }
    }
    assert_intact(&source);
    Ok(())
}

const LOOK_ALIKES: [&str; 5] =
    ["20240101.tmp", "20240101.wal", "20240101.blob", "20240101-L7.table", "000003.tmp"];

#[test]
fn the_only_file_of_a_folder_is_left_alone_whatever_its_name() -> Outcome {
    for name in LOOK_ALIKES {
        let dir = tempdir()?;
        fs::write(dir.path().join(name), "theirs")?;
        drop(Db::open(&dir));
        assert_eq!(fs::read(dir.path().join(name))?, b"theirs");
    }
    Ok(())
}

#[test]
fn look_alikes_in_a_database_are_left_alone() -> Outcome {
    let (dir, db) = fresh(Db::options())?;
    db.keyspace("raw")?.put("key", "value")?;
    db.close()?;
    LOOK_ALIKES.iter().try_for_each(|name| fs::write(dir.path().join(name), "theirs"))?;
    let db = Db::open(&dir)?;
    db.keyspace("raw")?.put("key", "another")?;
    db.compact()?;
    db.close()?;
    for name in LOOK_ALIKES {
        assert_eq!(fs::read(dir.path().join(name))?, b"theirs");
    }
    Ok(())
}

#[test]
fn a_backup_that_fails_deletes_only_what_it_made() -> Outcome {
    let (dir, db) = fresh(Db::options().memory_map(false))?;
    db.keyspace("raw")?.put("key", "value")?;
    db.flush()?;
    fs::write(&files(&dir, ".table")[0].0, "cut short")?;
    let target = tempdir()?;
    fs::write(target.path().join(".gitkeep"), "theirs")?;
    let before = contents(&target);
    assert_fails(db.backup(&target), firndb::ErrorKind::Corruption, ".table");
    assert_eq!(contents(&target), before);
    Ok(())
}

/// Windows lets nobody rename the folder of an open database, or delete its lock file.
#[cfg(unix)]
mod moved {
    use std::os::unix::fs::symlink;
    use std::path::{Path, PathBuf};

    use firndb::{ErrorKind, Keyspace};
    use tempfile::TempDir;

    use super::*;

    const COUNT: u64 = 300;

    fn write(db: &Db, seed: u64) -> Outcome {
        let numbers: Keyspace<u64> = db.typed_keyspace("numbers")?;
        (0..COUNT).try_for_each(|n| numbers.put(n, noise(seed + n, KIB)))?;
        Ok(db.flush()?)
    }

    fn assert_holds(db: &Db, seed: u64) -> Outcome {
        let found = all(db.typed_keyspace::<u64>("numbers")?.iter());
        assert!(found.into_iter().eq((0..COUNT).map(|n| (n, noise(seed + n, KIB).into()))));
        Ok(())
    }

    /// Two databases whose files have the same names, and a path that leads to the first.
    struct Twins {
        root: TempDir,
        by_symlink: bool,
    }

    impl Twins {
        fn new(by_symlink: bool) -> Outcome<Self> {
            let twins = Self { root: tempdir()?, by_symlink };
            write(&deferred(MIB).open(twins.path("a"))?, 1000)?;
            write(&deferred(MIB).open(twins.path("b"))?, 2000)?;
            symlink("a", twins.path("current"))?;
            Ok(twins)
        }

        fn path(&self, name: &str) -> PathBuf {
            self.root.path().join(name)
        }

        fn current(&self) -> PathBuf {
            self.path(if self.by_symlink { "current" } else { "a" })
        }

        /// Makes the path lead to the second. Returns where the first now is.
        fn swap(&self) -> Outcome<PathBuf> {
            if self.by_symlink {
                fs::remove_file(self.path("current"))?;
                symlink("b", self.path("current"))?;
                return Ok(self.path("a"));
            }
            fs::rename(self.path("a"), self.path("aside"))?;
            fs::rename(self.path("b"), self.path("a"))?;
            fs::rename(self.path("aside"), self.path("b"))?;
            Ok(self.path("b"))
        }
    }

    fn assert_whole(dir: &Path, seed: u64) -> Outcome {
        assert_intact(dir);
        assert_holds(&Db::open(dir)?, seed)?;
        let repaired = tempdir()?;
        Db::repair(dir, &repaired)?;
        assert_holds(&Db::open(&repaired)?, seed)
    }

    fn write_after_a_swap(by_symlink: bool) -> Outcome {
        let twins = Twins::new(by_symlink)?;
        let db = deferred(MIB).open(twins.current())?;
        let first = twins.swap()?;
        let second_before = contents(twins.current());
        assert_holds(&db, 1000)?;
        write(&db, 3000)?;
        db.compact()?;
        db.checkpoint(twins.path("checkpoint"))?;
        write(&db, 4000)?;
        db.close()?;
        assert!(contents(twins.current()) == second_before);
        assert_whole(&first, 4000)?;
        assert_whole(&twins.current(), 2000)?;
        assert_whole(&twins.path("checkpoint"), 3000)
    }

    #[test]
    fn a_repointed_symlink_harms_neither_database() -> Outcome {
        write_after_a_swap(true)
    }

    #[test]
    fn folders_swapped_by_rename_harm_neither_database() -> Outcome {
        write_after_a_swap(false)
    }

    #[test]
    fn a_reader_copies_the_folder_that_it_opened() -> Outcome {
        for by_symlink in [true, false] {
            let twins = Twins::new(by_symlink)?;
            let db = Db::options().read_only(true).memory_map(by_symlink).open(twins.current())?;
            twins.swap()?;
            assert_holds(&db, 1000)?;
            db.checkpoint(twins.path("checkpoint"))?;
            db.backup(twins.path("backup"))?;
            assert_whole(&twins.path("checkpoint"), 1000)?;
            assert_whole(&twins.path("backup"), 1000)?;
        }
        Ok(())
    }

    #[test]
    fn commits_to_a_deleted_folder_fail_and_say_why() -> Outcome {
        for options in [Db::options(), deferred(MIB)] {
            let (dir, db) = fresh(options)?;
            let raw = db.keyspace("raw")?;
            raw.put("key", "value")?;
            eventually("the folder is deleted", || fs::remove_dir_all(&dir).is_ok());
            eventually("commits fail", || raw.put("key", "lost").is_err());
            assert_fails(raw.put("key", "lost"), ErrorKind::Io, "deleted");
            assert_fails(db.close(), ErrorKind::Io, "deleted");
            assert!(!dir.path().exists());
        }
        Ok(())
    }

    #[test]
    fn a_flush_does_not_hide_that_the_files_were_deleted() -> Outcome {
        let (dir, db) = fresh(deferred(MIB))?;
        let raw = db.keyspace("raw")?;
        raw.put("key", "value")?;
        files(&dir, "").into_iter().try_for_each(|(path, _)| fs::remove_file(path))?;
        assert_fails(db.flush(), ErrorKind::Io, "deleted");
        assert_fails(raw.put("key", "lost"), ErrorKind::Io, "deleted");
        Ok(())
    }

    #[test]
    fn deleting_the_lock_file_lets_no_second_writer_in() -> Outcome {
        let (dir, db) = fresh(deferred(MIB))?;
        fs::remove_file(dir.path().join("firndb.lock"))?;
        assert_fails(Db::open(&dir), ErrorKind::Locked, "already open");
        write(&db, 1000)?;
        db.close()?;
        assert_whole(dir.path(), 1000)
    }

    #[test]
    fn the_lock_file_keeps_release_0_1_out_and_the_other_way_round() -> Outcome {
        let (dir, db) = fresh(Db::options())?;
        let lock = fs::File::open(dir.path().join("firndb.lock"))?;
        assert!(lock.try_lock().is_err());
        db.close()?;
        lock.try_lock()?;
        assert_fails(Db::open(&dir), ErrorKind::Locked, "already open");
        lock.unlock()?;
        Ok(Db::open(&dir)?.close()?)
    }
}
