//! Runs one of the examples in `docs/examples` as a process.

use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

/// Only there to turn a hang into a failure.
pub const GIVE_UP_AFTER: Duration = Duration::from_secs(180);

/// Cargo tells tests where binaries are, but not examples. Under `cargo test --all-features` this
/// finds the example built already.
pub fn build(name: &str) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--example", name, "--all-features", "--message-format=json"]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    let built = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter();
    let executable = |message: serde_json::Value| message["executable"].as_str().map(PathBuf::from);
    messages.map(Result::unwrap).find_map(executable).unwrap()
}

pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(outcome) = attempt() {
            return outcome;
        }
        assert!(began.elapsed() < GIVE_UP_AFTER, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// A process that is killed, with `SIGKILL` on Unix, when this is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
