//! Puts a node together: firndb, openraft on it, and the HTTP server.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process;
use std::sync::Arc;

use axum::serve::ListenerExt;
use firndb::Db;
use firndb::raft::{LogStore, StateMachine};
use openraft::{Config, SnapshotPolicy};
use tokio::net::TcpListener;

use crate::address::Address;
use crate::api;
use crate::network::Network;
use crate::node::Node;
use crate::types::{FOUNDERS, NodeId, Raft, Result};

const MEMORY_LIMIT: usize = 16 << 20;

/// Serves until openraft stops, which it does when the storage fails.
pub async fn run(dir: &Path, id: NodeId) -> Result<()> {
    let db = Db::options().memory_limit(MEMORY_LIMIT).open(dir.join(id.to_string()))?;
    let log = LogStore::open(&db)?;
    let machine = StateMachine::open(&db)?;
    let store = machine.store();
    let network = Network::new(dir);
    let raft = Raft::new(id, Arc::new(config()), network.clone(), log, machine).await?;
    if id == FOUNDERS[0] && !raft.is_initialized().await? {
        raft.initialize(BTreeSet::from(FOUNDERS)).await?;
    }

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = Address::new(listener.local_addr()?.port());
    address.publish(dir, id)?;
    println!("node {id} is process {} at {}", process::id(), address.url());

    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    let watch = raft.wait(None);
    let routes = api::routes(Node { id, raft, store, network }, address);
    tokio::select! {
        served = axum::serve(listener, routes) => Ok(served?),
        stopped = watch.metrics(|metrics| metrics.running_state.is_err(), "a failure") => {
            Ok(stopped?.running_state?)
        }
    }
}

fn config() -> Config {
    Config {
        heartbeat_interval: 250,
        election_timeout_min: 1000,
        election_timeout_max: 2000,
        enable_pre_vote: Some(true),
        install_snapshot_timeout: 600_000,
        // A snapshot costs one sync, so the log can be kept short.
        snapshot_policy: SnapshotPolicy::LogsSinceLast(100),
        max_in_snapshot_log_to_keep: 100,
        ..Config::default()
    }
}
