//! The receiving end of the calls between nodes.

use std::io::{self, Read};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::put;
use futures_util::TryStreamExt;
use openraft::raft::StreamAppendResult;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::node::Node;
use crate::refusal::Refusal;
use crate::types::{Message, PATIENCE, Result, Types};

/// The log is sent in pieces of 1 MiB and one entry more.
const MAX_MESSAGE_BYTES: usize = 4 << 20;

pub fn routes() -> Router<Node> {
    Router::new()
        .route("/message", put(answer))
        .route("/snapshot", put(install))
        .layer(DefaultBodyLimit::max(MAX_MESSAGE_BYTES))
}

async fn answer(State(node): State<Node>, body: Bytes) -> Result<Vec<u8>, Refusal> {
    Ok(match postcard::from_bytes(&body)? {
        Message::Append(request) => {
            let result = node.raft.append_entries(request).await?;
            postcard::to_vec::<StreamAppendResult<Types>>(&result.map_err(Into::into))?
        }
        Message::Vote(request) => postcard::to_vec(&node.raft.vote(request).await?)?,
        Message::PreVote(request) => postcard::to_vec(&node.raft.pre_vote(request).await?)?,
        Message::Lead(task) => postcard::to_vec(&timeout(PATIENCE, node.lead(task)).await??)?,
    })
}

/// The body is a length, the sender's vote, and the snapshot, which goes to the disk as it arrives.
async fn install(State(node): State<Node>, body: Body) -> Result<Vec<u8>, Refusal> {
    let input = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let mut input = SyncIoBridge::new(input);
    let store = node.store;
    let receive = move || -> Result<_> {
        let mut len = [0];
        input.read_exact(&mut len)?;
        let mut vote = vec![0; len[0].into()];
        input.read_exact(&mut vote)?;
        Ok((postcard::from_bytes(&vote)?, store.receive::<Types>(input)?))
    };
    let (vote, snapshot) = spawn_blocking(receive).await??;
    Ok(postcard::to_vec(&node.raft.install_full_snapshot(vote, snapshot).await?)?)
}
