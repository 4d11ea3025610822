//! `url codes`, `url shorten` and `url resolve`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand, ValueEnum};
use firndb::Db;
use firndb::shorturl::{Code, Coder, Scheme, Shortener};
use serde_json::json;

use crate::database::{self, Space};
use crate::exit::Finding;
use crate::input::{Lines, STDIN};
use crate::output::{Output, WriteFailed};

const MAX_URL_BYTES: u64 = 64 << 10;
/// A list's links are synced, and their codes printed, at least this often.
const GROUP_BYTES: usize = 1 << 20;

/// Shorten URLs, and resolve their codes
#[derive(Subcommand)]
pub enum Command {
    Codes(Codes),
    Shorten(Shorten),
    Resolve(Resolve),
}

impl Command {
    pub fn run(self, out: &mut Output) -> Result<()> {
        match self {
            Self::Codes(command) => command.run(out),
            Self::Shorten(command) => command.run(out),
            Self::Resolve(command) => command.run(out),
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum SchemeName {
    Base62,
    Base32,
    Masked62,
}

#[derive(Args)]
struct CoderArgs {
    /// How a URL's hash becomes a code
    #[arg(long, value_enum, default_value = "base62")]
    scheme: SchemeName,
    /// Text to hash before the URL
    #[arg(long, value_name = "TEXT")]
    salt_prefix: Option<String>,
    /// Text to hash after the URL
    #[arg(long, value_name = "TEXT")]
    salt_suffix: Option<String>,
}

impl From<CoderArgs> for Coder {
    fn from(args: CoderArgs) -> Self {
        let scheme = match args.scheme {
            SchemeName::Base62 => Scheme::Base62,
            SchemeName::Base32 => Scheme::Base32,
            SchemeName::Masked62 => Scheme::MaskedBase62,
        };
        Self::new(scheme)
            .salted(args.salt_prefix.unwrap_or_default(), args.salt_suffix.unwrap_or_default())
    }
}

#[derive(Args)]
struct ShortenerArgs {
    /// The database's folder
    db: PathBuf,
    /// The shortener's keyspace
    #[arg(long, value_name = "NAME", default_value = "links")]
    keyspace: String,
}

/// Print the four codes that a URL hashes to, without a database
#[derive(Args)]
#[command(after_help = "\
Examples:
  firndb url codes https://example.com/
  firndb url codes --scheme base32 https://example.com/")]
pub struct Codes {
    /// The URL, which is hashed exactly as it is given
    url: String,
    #[command(flatten)]
    coder: CoderArgs,
}

impl Codes {
    fn run(self, out: &mut Output) -> Result<()> {
        let codes = Coder::from(self.coder).codes(&self.url);
        codes.iter().try_for_each(|code| out.either(code, &json!({ "code": code.as_str() })))
    }
}

/// Store a link, or a list of them, and print the codes
#[derive(Args)]
#[command(after_help = "\
Examples:
  firndb url shorten links.db https://example.com/
  firndb url shorten links.db --list urls.txt
  grep ^https urls.txt | firndb url shorten links.db --json

A URL gets the same code each time, so a list can safely be run again.")]
pub struct Shorten {
    #[command(flatten)]
    shortener: ShortenerArgs,
    /// An http or https URL. If it is - or left out, standard input is read as a list
    url: Option<String>,
    /// A file with one URL a line
    #[arg(long, value_name = "FILE", conflicts_with = "url")]
    list: Option<PathBuf>,
    #[command(flatten)]
    coder: CoderArgs,
}

impl Shorten {
    fn run(self, out: &mut Output) -> Result<()> {
        let open = || {
            let db = database::options().open(&self.shortener.db)?;
            let links = Shortener::open_with(&db, &self.shortener.keyspace, self.coder.into())?;
            anyhow::Ok(Issuer { db, links, unannounced: Vec::new(), bytes: 0 })
        };
        if let Some(url) = self.url.filter(|url| url != STDIN) {
            Shortener::check(&url)?;
            let mut issuer = open()?;
            issuer.shorten(&url)?;
            issuer.announce(out)?;
            return Ok(issuer.db.close()?);
        }
        let mut lines =
            Lines::open(self.list.as_deref().unwrap_or(Path::new(STDIN)), MAX_URL_BYTES)?;
        if out.is_terminal {
            lines.progress.finish_and_clear();
        }
        // A list that starts badly creates nothing.
        let mut first =
            || anyhow::Ok(lines.advance()? && Shortener::check(lines.text()).map(|()| true)?);
        let mut more = Ok(first().with_context(|| lines.place())?);
        let mut issuer = open()?;
        while let Ok(true) = more {
            let stored = issuer.shorten(lines.text());
            if (lines.is_drained() || issuer.bytes >= GROUP_BYTES)
                && let Err(error) = issuer.announce(out)
            {
                stored.with_context(|| lines.place())?;
                // A closed pipe passes for success, which it is only if no link is left.
                if error.is::<WriteFailed>() && lines.advance().with_context(|| lines.place())? {
                    bail!("{}: this link and the rest are not stored: {error}", lines.place());
                }
                return Err(error);
            }
            more = stored.and_then(|()| lines.advance());
        }
        let announced = issuer.announce(out);
        more.with_context(|| lines.place())?;
        announced?;
        Ok(issuer.db.close()?)
    }
}

/// Holds codes back until their links are on the disk, so that one sync serves many.
struct Issuer {
    db: Db,
    links: Shortener,
    unannounced: Vec<(Code, String)>,
    bytes: usize,
}

impl Issuer {
    fn shorten(&mut self, url: &str) -> Result<()> {
        self.unannounced.push((self.links.shorten(url)?, url.trim().to_owned()));
        self.bytes += url.len();
        Ok(())
    }

    fn announce(&mut self, out: &mut Output) -> Result<()> {
        self.db.sync()?;
        self.bytes = 0;
        for (code, url) in self.unannounced.drain(..) {
            out.either(code, &json!({ "code": code.as_str(), "url": url }))?;
        }
        out.flush()
    }
}

/// Print the URL of a code
#[derive(Args)]
#[command(after_help = "\
Example:
  firndb url resolve links.db DfrSwH

It exits with 1 if the code has no live link.")]
pub struct Resolve {
    #[command(flatten)]
    shortener: ShortenerArgs,
    /// The code
    code: Code,
}

impl Resolve {
    fn run(self, out: &mut Output) -> Result<()> {
        let ShortenerArgs { db, keyspace } = self.shortener;
        let code = self.code;
        let db = database::read(&db)?;
        // For its message, which names the keyspaces that there are.
        Space::find(&db, &keyspace)?;
        let url = Shortener::open(&db, &keyspace)?.resolve(code)?;
        let url = url.ok_or_else(|| Finding::Absent(format!("the code {code} has no link")))?;
        out.either(&url, &json!({ "code": code.as_str(), "url": url }))
    }
}
