//! How a run ends when it fails: a message, advice where there is some, and an exit code.

use std::io;
use std::process::ExitCode;

use firndb::{Error, ErrorKind};

use crate::output::{WriteFailed, note};

const NOT_FOUND: u8 = 1;
const USAGE: u8 = 2;
const FAILURE: u8 = 3;
const DAMAGE: u8 = 4;
const LOCKED: u8 = 5;
const PARTIAL: u8 = 6;

/// An end with an exit code of its own, such as an answer of "no" from a command that did its work.
#[derive(Debug)]
pub enum Finding {
    /// The key or code is absent. A missing database or keyspace is a failure instead, so that a
    /// script cannot take a mistyped path for an answer.
    Absent(String),
    /// The database is damaged.
    Damaged(String),
    /// A repair has made its new database, but records are lost or in doubt.
    PartlyRescued(String),
    /// The options do not go together, or the user has not agreed to a deletion.
    Usage(String),
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Absent(message)
        | Self::Damaged(message)
        | Self::PartlyRescued(message)
        | Self::Usage(message)) = self;
        f.write_str(message)
    }
}

impl std::error::Error for Finding {}

pub fn wrong_usage(error: &clap::Error) -> ExitCode {
    note(error.to_string().trim_end());
    USAGE.into()
}

pub fn failed(error: &anyhow::Error) -> ExitCode {
    if let Some(WriteFailed(cause)) = error.downcast_ref()
        && cause.kind() == io::ErrorKind::BrokenPipe
    {
        return ExitCode::SUCCESS;
    }
    note(format_args!("error: {error:#}"));
    let kind = error.downcast_ref().map(Error::kind);
    if let Some(advice) = kind.and_then(advice) {
        note(advice);
    }
    ExitCode::from(match (error.downcast_ref(), kind) {
        (Some(Finding::Absent(_)), _) => NOT_FOUND,
        (Some(Finding::Usage(_)), _) => USAGE,
        (Some(Finding::PartlyRescued(_)), _) => PARTIAL,
        (Some(Finding::Damaged(_)), _) | (_, Some(ErrorKind::Corruption)) => DAMAGE,
        (_, Some(ErrorKind::Locked)) => LOCKED,
        _ => FAILURE,
    })
}

fn advice(kind: ErrorKind) -> Option<&'static str> {
    match kind {
        ErrorKind::Locked => Some(
            "Another program is using this database, and only one may write at a time. Stop it, or\n\
             try again when it has ended. Commands that only read, such as get, scan, export and\n\
             checkpoint, work meanwhile.",
        ),
        ErrorKind::Corruption => Some(
            "`firndb verify DB` lists all damage, and `firndb repair DB NEW` copies what is intact.",
        ),
        ErrorKind::Gone => Some(
            "A reader in another process can miss a bulk load, or commits that are flushed before it\n\
             looks. The application can keep those with `Db::keep_history`.",
        ),
        ErrorKind::Merge => Some(
            "This tool has no merge operator but the counter. It can read an application's own\n\
             merges once that application has applied them with `Db::compact`.",
        ),
        _ => None,
    }
}
