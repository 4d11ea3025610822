//! Runs the example's processes and talks to them.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;
use ureq::http::Request;
use ureq::{Agent, AsSendBody};

use crate::example::{GIVE_UP_AFTER, Process, build, eventually};

static EXAMPLE: LazyLock<PathBuf> = LazyLock::new(|| build("cluster"));

/// Starts the example. Its input is a pipe, so a node ends even if this process is killed.
pub fn start(dir: &Path, id: Option<u64>) -> (Process, Lines<BufReader<ChildStdout>>) {
    let mut command = Command::new(&*EXAMPLE);
    command.arg(dir).args(id.map(|id| id.to_string()));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let output = BufReader::new(child.stdout.take().unwrap()).lines();
    (Process(child), output)
}

#[derive(Clone)]
pub struct Client {
    pub url: String,
    agent: Agent,
}

impl Client {
    /// For the node that prints the next line.
    pub fn greeted_by(output: &mut Lines<BufReader<ChildStdout>>) -> Self {
        let greeting = output.next().expect("the node starts").unwrap();
        let config = Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(GIVE_UP_AFTER)).build().into();
        Self { url: greeting.rsplit(' ').next().unwrap().to_owned(), agent }
    }

    /// The status and the body, or `None` if the node or the cluster is unavailable.
    pub fn send(&self, request: Request<impl AsSendBody>) -> Option<(u16, Vec<u8>)> {
        let mut response = self.agent.run(request).ok()?;
        let answer = (response.status().as_u16(), response.body_mut().read_to_vec().ok()?);
        Some(answer).filter(|(status, _)| *status != 503)
    }

    pub fn attempt(&self, method: &str, path: &str, body: &[u8]) -> Option<(u16, Vec<u8>)> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        match method {
            "PUT" => self.send(request.body(body).unwrap()),
            _ => self.send(request.body(()).unwrap()),
        }
    }

    pub fn insist(&self, method: &str, path: &str, body: &[u8]) -> (u16, Vec<u8>) {
        eventually(&format!("{method} {path}"), || self.attempt(method, path, body))
    }

    pub fn put(&self, key: &str, value: &[u8]) {
        assert_eq!(self.insist("PUT", &format!("/keys/{key}"), value).0, 204);
    }

    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        match self.insist("GET", &format!("/keys/{key}"), b"") {
            (200, value) => Some(value),
            (404, _) => None,
            (status, _) => panic!("the status is {status}"),
        }
    }

    pub fn status<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        let text = String::from_utf8(self.insist("GET", "/status", b"").1).unwrap();
        text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
    }
}

/// Nodes that are started and killed one by one.
pub struct Cluster {
    nodes: BTreeMap<u64, (Process, Client)>,
    pub dir: TempDir,
}

impl Cluster {
    pub fn of_three() -> Self {
        let mut cluster = Self { nodes: BTreeMap::new(), dir: tempfile::tempdir().unwrap() };
        (1..=3).for_each(|id| cluster.start(id));
        cluster
    }

    pub fn start(&mut self, id: u64) {
        let (process, mut output) = start(self.dir.path(), Some(id));
        self.nodes.insert(id, (process, Client::greeted_by(&mut output)));
    }

    pub fn kill(&mut self, id: u64) {
        // The port may go to another program, which the other nodes must not call.
        fs::remove_file(self.dir.path().join(format!("{id}.address"))).unwrap();
        self.nodes.remove(&id).unwrap();
    }

    pub fn client(&self, id: u64) -> Client {
        self.nodes[&id].1.clone()
    }

    pub fn process_id(&self, id: u64) -> u32 {
        self.nodes[&id].0.0.id()
    }

    pub fn leader(&self) -> u64 {
        let leads = |id: &u64| self.client(*id).status("leader") == Some(*id);
        eventually("a leader", || self.nodes.keys().copied().find(leads))
    }
}
