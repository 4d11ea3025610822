//! The log and its commands, beyond openraft's suite.

use firndb::raft::{Command, LogStore};
use firndb::{Bytes, Db, ErrorKind};
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::type_config::TypeConfigExt;
use openraft::{RaftLogReader, Vote};

use crate::common::{Types, log_id, put};

#[test]
fn everything_is_there_after_a_reopen() {
    let dir = tempfile::tempdir().unwrap();
    let open = || LogStore::<Types>::open(&Db::open(&dir).unwrap()).unwrap();
    let entries = |indexes: std::ops::Range<u64>| indexes.map(|index| put(index, "key", "value"));
    Types::run(async {
        let mut log = open();
        log.save_vote(&Vote::new(3, 2)).await.unwrap();
        log.blocking_append(entries(0..10)).await.unwrap();
        log.save_committed(Some(log_id(5))).await.unwrap();
        log.purge(log_id(2)).await.unwrap();
        log.truncate_after(Some(log_id(7))).await.unwrap();
        drop(log);

        let mut log = open();
        let state = log.get_log_state().await.unwrap();
        let mut reader = log.get_log_reader().await;
        assert_eq!(state.last_purged_log_id, Some(log_id(2)));
        assert_eq!(state.last_log_id, Some(log_id(7)));
        assert_eq!(log.read_committed().await.unwrap(), Some(log_id(5)));
        assert_eq!(reader.read_vote().await.unwrap(), Some(Vote::new(3, 2)));
        assert_eq!(reader.try_get_log_entries(..).await.unwrap(), Vec::from_iter(entries(3..8)));
    });
}

#[test]
fn large_entries_are_replicated_in_pieces_and_a_hole_is_an_error() {
    let dir = tempfile::tempdir().unwrap();
    let db = Db::open(&dir).unwrap();
    let entries = || (0..8).map(|index| put(index, "key", vec![index as u8; 400 << 10]));
    Types::run(async {
        let mut log = LogStore::<Types>::open(&db).unwrap();
        log.blocking_append(entries()).await.unwrap();
        let mut reader = log.get_log_reader().await;
        assert!(reader.try_get_log_entries(..).await.unwrap().into_iter().eq(entries()));
        assert_eq!(reader.limited_get_log_entries(0, 8).await.unwrap().len(), 3);

        db.typed_keyspace::<u64>("raft.log").unwrap().delete(4).unwrap();
        let error = reader.try_get_log_entries(..).await.unwrap_err();
        assert_eq!(error.to_string(), "entry 4 is missing from the log");
    });
}

#[test]
fn a_command_that_could_not_be_applied_is_neither_made_nor_decoded() {
    let long_key = Bytes::from(vec![0; Command::MAX_KEY_LEN + 1]);
    assert_eq!(Command::delete(long_key.clone()).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert!(Command::put("key", vec![0; Command::MAX_VALUE_LEN + 1]).is_err());

    let decode = |key: Bytes| {
        postcard::from_bytes::<Command>(&postcard::to_vec(&(key, None::<Bytes>)).unwrap())
    };
    assert!(decode(long_key.slice(1..)).is_ok());
    assert!(decode(long_key).is_err());
}

#[test]
fn a_command_shows_its_key_as_plain_text() {
    let command = Command::put("a\x1b\n", "value").unwrap();
    assert_eq!(command.to_string(), r#"put "a\x1b\n" (5 bytes)"#);
}
