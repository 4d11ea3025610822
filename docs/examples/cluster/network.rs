//! The sending end of the calls between nodes: postcard over HTTP.

use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use firndb::raft::SnapshotData;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult};
use openraft::raft::{VoteRequest, VoteResponse};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use tokio::task::spawn_blocking;
use ureq::{Agent, SendBody};

use crate::address::Address;
use crate::types::{Message, NodeId, PATIENCE, Result, Task, Types};

#[derive(Clone)]
pub struct Network {
    dir: Arc<Path>,
    agent: Agent,
}

impl Network {
    pub fn new(dir: &Path) -> Self {
        let config = Agent::config_builder().proxy(None).max_redirects(0);
        Self { dir: dir.into(), agent: config.http_status_as_error(false).build().into() }
    }

    pub fn peer(&self, id: NodeId) -> Peer {
        Peer { id, network: self.clone() }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: NodeId, _: &EmptyNode) -> Peer {
        self.peer(id)
    }
}

#[derive(Clone)]
pub struct Peer {
    id: NodeId,
    network: Network,
}

impl Peer {
    pub fn address(&self) -> Result<Address> {
        Address::find(&self.network.dir, self.id)
    }

    pub async fn delegate(&self, task: Task) -> Result<u64> {
        self.send(Message::Lead(task)).await
    }

    async fn send<T: DeserializeOwned>(&self, message: Message) -> Result<T> {
        self.call("message", io::Cursor::new(postcard::to_vec(&message)?), PATIENCE).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        route: &'static str,
        body: impl Read + Send + 'static,
        patience: Duration,
    ) -> Result<T> {
        let peer = self.clone();
        let wanted = Arc::new(());
        let mut body = WhileWanted { body, wanted: Arc::downgrade(&wanted) };
        let exchange = move || -> Result<_> {
            let address = peer.address()?;
            let url = format!("{}{}/{route}", address.url(), address.peer_path());
            let request = peer.network.agent.put(url).config().timeout_global(Some(patience));
            let mut response = request.build().send(SendBody::from_reader(&mut body))?;
            let answer = response.body_mut().read_to_vec()?;
            if !response.status().is_success() {
                let why = String::from_utf8_lossy(&answer);
                return Err(format!("node {} refused: {}", peer.id, why.trim_end()).into());
            }
            Ok(answer)
        };
        Ok(postcard::from_bytes(&spawn_blocking(exchange).await??)?)
    }
}

/// A body that fails once its call's future is dropped, which ends the thread that sends it.
struct WhileWanted<R> {
    body: R,
    wanted: Weak<()>,
}

impl<R: Read> Read for WhileWanted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.wanted.upgrade().ok_or_else(|| io::Error::other("the call was cancelled"))?;
        self.body.read(buffer)
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let result: StreamAppendResult<Types> =
            self.send(Message::Append(request)).await.map_err(Unreachable::from_string)?;
        Ok(result.map_err(Into::into))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.send(Message::Vote(request)).await.map_err(Unreachable::from_string)?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.send(Message::PreVote(request)).await.map_err(Unreachable::from_string)?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, SnapshotData>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let vote = postcard::to_vec(&vote).map_err(Unreachable::from_string)?;
        let len = u8::try_from(vote.len()).map_err(Unreachable::from_string)?;
        let body = io::Cursor::new([len])
            .chain(io::Cursor::new(vote))
            .chain(snapshot.snapshot.into_reader());
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = self.call("snapshot", body, option.hard_ttl()) => {
                Ok(sent.map_err(Unreachable::from_string)?)
            }
        }
    }
}
