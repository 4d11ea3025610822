//! Storage for [`openraft`]: a [`LogStore`], and a key-value [`StateMachine`].
//!
//! Either works without the other, and they may share one [`Db`](crate::Db), in which they use the
//! keyspaces whose names start with `raft.`. They choose the durability of each commit themselves,
//! write on threads of their own, and run on any async runtime. The network is the application's.
//!
//! ```
//! use firndb::raft::{Command, LogStore, StateMachine};
//! # use openraft::type_config::TypeConfigExt;
//! use openraft::storage::RaftStateMachine;
//!
//! openraft::declare_raft_types!(Types: D = Command, R = ());
//!
//! # let dir = tempfile::tempdir()?;
//! let db = firndb::Db::open(&dir)?;
//! let log = LogStore::<Types>::open(&db)?;
//! let mut machine = StateMachine::<Types>::open(&db)?;
//! assert_eq!(Types::run(machine.applied_state())?.0, None);
//!
//! // `Raft::new` takes `log` and `machine`. The application keeps this, to read with.
//! let store = machine.store();
//! assert_eq!(store.view().get("pear")?, None);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod command;
mod log;
mod machine;
mod origin;
#[cfg(test)]
mod power_cuts;
mod record;
mod replay;
mod snapshot;
mod store;
mod stream;
mod worker;

pub use command::Command;
pub use log::{LogReader, LogStore};
pub use machine::StateMachine;
pub use snapshot::{SnapshotBuilder, SnapshotData};
pub use store::{Store, View};

/// Long runs of entries are written and sent in pieces of about this many bytes.
const PIECE_BYTES: usize = 1 << 20;
