//! What a folder promises the engine, on the real file system and the simulated one.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use tempfile::{TempDir, tempdir};

use super::*;
use crate::env::fs::{DataFile, FileWriter, OsFileSystem, StoredFile};
use crate::format::number::FileNumber;
use crate::testing::disk::{Disk, Fault};

const MIB: u64 = 1 << 20;

fn established(fs: impl FileSystem + 'static, dir: &Path) -> Arc<Folder> {
    let folder = Folder::new(Arc::new(fs), dir, Access { map: true, shared: false }).unwrap();
    folder.establish().unwrap();
    folder
}

fn real() -> (TempDir, Arc<Folder>) {
    let root = tempdir().unwrap();
    let folder = established(OsFileSystem, &root.path().join("db"));
    (root, folder)
}

fn written(folder: &Arc<Folder>) -> Result<DataFile> {
    let mut writer = FileWriter::new(folder, 4096);
    writer.write(b"bytes")?;
    Ok(DataFile::whole(writer.finish()?.into(), FileNumber(1)))
}

fn reopened(file: &DataFile, folder: &Arc<Folder>) -> DataFile {
    file.reopened(StoredFile::new(folder.clone(), file.stored.name, file.len).into())
}

#[test]
fn the_reserve_grows_shrinks_and_survives_a_failure() -> Result<()> {
    let (_root, real) = real();
    let disk = Disk::default();
    disk.0.lock().capacity = Some(3 * MIB as usize);
    disk.0.lock().sparse = true;
    for folder in [real, established(disk, Path::new("/db"))] {
        for len in [MIB, 3 * MIB, 1000, 0, 2 * MIB] {
            folder.set_reserve(len)?;
            assert!(folder.set_reserve(u64::MAX / 2 + 1).is_err());
            assert_eq!(folder.reserve_len()?, len);
            assert_eq!(folder.list()?.unwrap().ours.contains(&Name::Reserve), len > 0);
        }
    }
    Ok(())
}

#[test]
fn a_reserve_that_is_a_link_is_replaced() -> io::Result<()> {
    let (root, folder) = real();
    let theirs = root.path().join("theirs");
    fs::write(&theirs, "theirs")?;
    let reserve = folder.path(Name::Reserve);
    for hard in [true, false] {
        folder.set_reserve(0)?;
        if hard { fs::hard_link(&theirs, &reserve) } else { symlink(&theirs, &reserve) }?;
        assert_eq!(folder.reserve_len()?, 0);
        folder.set_reserve(MIB)?;
        assert_eq!(fs::read(&theirs)?, b"theirs");
        assert_eq!(reserve.symlink_metadata()?.size(), MIB);
    }
    Ok(())
}

#[test]
fn a_deletion_is_noticed_and_a_rename_is_none() -> io::Result<()> {
    let (root, folder) = real();
    let manifest = folder.create(Name::Manifest)?;
    let moved = root.path().join("moved");
    fs::rename(&folder.dir, &moved)?;
    folder.check_present()?;
    assert!(manifest.is_linked()?);
    fs::remove_file(moved.join("firndb.manifest"))?;
    assert!(!manifest.is_linked()?);
    assert!(folder.check_present().unwrap_err().to_string().contains("manifest was deleted"));
    fs::remove_dir(&moved)?;
    assert_eq!(folder.check_present().unwrap_err().kind(), ErrorKind::Io);
    Ok(())
}

#[test]
fn is_inside_sees_through_symlinks_and_folders_to_come() -> io::Result<()> {
    let (root, folder) = real();
    symlink("db", root.path().join("link"))?;
    for path in ["db", "db/a/b", "link/a", "new/../link/a"] {
        assert!(folder.sibling(&root.path().join(path))?.is_inside(&folder), "{path}");
    }
    for path in ["", "db2", "db/../a", "link/new/../../a"] {
        assert!(!folder.sibling(&root.path().join(path))?.is_inside(&folder), "{path}");
    }
    Ok(())
}

#[test]
fn a_target_that_another_has_filled_meanwhile_is_refused() -> Result<()> {
    let (_root, folder) = real();
    let late = folder.sibling(&folder.dir)?;
    late.establish_empty()?;
    folder.create(Name::Manifest)?;
    assert!(late.lock().is_err_and(|error| error.kind() == ErrorKind::InvalidInput));
    Ok(())
}

#[test]
fn an_unmapped_folder_maps_and_changes_nothing() -> Result<()> {
    let (_root, folder) = real();
    let file = written(&folder)?;
    let unmapped = folder.unmapped();
    let again = reopened(&file, &unmapped);
    assert_eq!(&*again.read_raw(0, 5)?, b"bytes");
    assert!(again.peek(0, 5).is_none());
    assert!(unmapped.create(Name::Manifest).is_err());
    unmapped.remove(file.stored.name);
    assert_eq!(&*file.read_raw(0, 5)?, b"bytes");
    Ok(())
}

#[test]
fn failed_reads_and_missing_files_are_damage_and_failed_opens_are_not() -> Result<()> {
    let disk = Disk::default();
    let folder = established(disk.clone(), Path::new("/db"));
    let original = written(&folder)?;
    let file = reopened(&original, &folder.unmapped());
    disk.0.lock().fault = Some(Fault::ONCE);
    assert!(file.read_raw(0, 5).is_err() && file.damage().is_none());
    file.stored.take_hold()?;
    disk.0.lock().fault = Some(Fault::ONCE);
    assert!(file.read_raw(0, 5).is_err() && file.damage().is_some());

    folder.remove(original.stored.name);
    assert!(original.read_raw(0, 5).is_err());
    assert_eq!(original.damage().unwrap().kind(), ErrorKind::Corruption);
    Ok(())
}
