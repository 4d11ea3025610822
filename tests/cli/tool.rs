//! Runs the command in a scratch folder.

use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::{Command, Output};

use firndb::Db;
use serde_json::Value;
use tempfile::TempDir;

pub const NOT_FOUND: i32 = 1;
pub const USAGE: i32 = 2;
pub const FAILURE: i32 = 3;
pub const DAMAGE: i32 = 4;
pub const LOCKED: i32 = 5;
pub const PARTIAL: i32 = 6;

pub struct Tool(TempDir);

impl Tool {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The database that the tests call `db`, opened as an application would.
    pub fn db(&self) -> Db {
        Db::open(self.path("db")).unwrap()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    /// Arguments are split at spaces, except within single quotes.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_firndb"));
        for (at, part) in line.split('\'').enumerate() {
            match at % 2 {
                0 => command.args(part.split_whitespace()),
                _ => command.arg(part),
            };
        }
        command.current_dir(&self.0);
        command
    }

    pub fn run(&self, line: &str) -> Run {
        self.feed(line, "")
    }

    pub fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Run {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input.as_ref()).unwrap();
        stdin.rewind().unwrap();
        Run(self.command(line).stdin(stdin).output().unwrap())
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(line).text()
    }

    #[track_caller]
    pub fn lines(&self, line: &str) -> Vec<String> {
        self.ok(line).lines().map(String::from).collect()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }
}

pub struct Run(pub Output);

impl Run {
    /// The output of a run that succeeded in silence.
    #[track_caller]
    pub fn bytes(self) -> Vec<u8> {
        assert_eq!(
            (self.0.status.code(), &*String::from_utf8_lossy(&self.0.stderr)),
            (Some(0), "")
        );
        self.0.stdout
    }

    #[track_caller]
    pub fn text(self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }

    /// The output of a run that succeeded, and had `remark` among its messages.
    #[track_caller]
    pub fn noting(self, remark: &str) -> String {
        String::from_utf8(self.fails(0, remark).0.stdout).unwrap()
    }

    /// Checks the exit code and a part of the message.
    #[track_caller]
    pub fn fails(self, code: i32, cause: &str) -> Self {
        let message = String::from_utf8_lossy(&self.0.stderr);
        assert_eq!(self.0.status.code(), Some(code), "{message}");
        assert!(message.contains(cause), "{cause:?} is not in {message:?}");
        self
    }
}

/// `text` as Windows and editors save it.
pub fn encodings(text: &str) -> [Vec<u8>; 7] {
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        text.trim_end().into(),
        text.replace('\n', "\r").into(),
        text.replace('\n', "\r\n").into(),
        format!("\n{}", text.replace('\n', "\n \t\n\n")).into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into(),
    ]
}
