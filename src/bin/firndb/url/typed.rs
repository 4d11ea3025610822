//! URLs as people paste them, and as their lists hold them.
//!
//! The library takes spaces and invisible characters as parts of a URL. From a person they are far
//! more often a label or the debris of a copy, and a link with them leads nowhere.

use anyhow::{Result, bail, ensure};
use firndb::shorturl::Shortener;

use crate::output::quoted;

const OR_VERBATIM: &str = "--verbatim stores it as it is";
const COLUMN_SEPARATORS: [char; 2] = [',', ';'];

/// Whether `c` has no width, and comes along unseen with text from a page or a chat.
fn is_invisible(c: char) -> bool {
    matches!(
        c,
        '\u{ad}'
            | '\u{61c}'
            | '\u{200b}'..='\u{200f}'
            | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}'
            | '\u{feff}'
    )
}

/// `text` without what cannot be seen around it.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || is_invisible(c))
}

/// The URL in an argument.
pub fn argument(text: &str) -> Result<&str> {
    let url = trim(text);
    for (before, c) in url.chars().zip(url.chars().skip(1)) {
        // Persian words and emoji are spelled with joiners.
        let is_spelling = matches!(c, '\u{200c}' | '\u{200d}') && !before.is_ascii();
        let number = u32::from(c);
        ensure!(
            !is_invisible(c) || is_spelling,
            "the URL holds the invisible character U+{number:04X}, as pasted text can: remove it"
        );
    }
    Shortener::check(url)?;
    Ok(url)
}

/// The URL on a line of a list.
pub fn listed(line: &str, is_first: bool) -> Result<&str> {
    let text = trim(line);
    let shown = || quoted(text);
    if is_first && !text.contains(['.', '/']) {
        bail!("{} looks like a header line; a list has only URLs, one a line", shown());
    }
    if let Some(start) = text.find("http://").or_else(|| text.find("https://"))
        && start > 0
        && !text[..start].contains("://")
    {
        bail!("{} stands before the URL; a list has only URLs, one a line", quoted(&text[..start]));
    }
    ensure!(
        !text.contains(char::is_whitespace),
        "{} holds white space, so it looks like a URL with a label or a second column. Keep only \
         the URL, with %20 for a space in it; {OR_VERBATIM}",
        shown()
    );
    ensure!(
        !ends_in_a_column(text),
        "{} looks like a URL with a second column. Keep only the URL; {OR_VERBATIM}",
        shown()
    );
    argument(text)
}

/// Commas are common in queries and between coordinates, but seldom before a path's last word.
fn ends_in_a_column(text: &str) -> bool {
    let Some((before, last)) = text.rsplit_once(COLUMN_SEPARATORS) else { return false };
    let is_in_path = !before.contains(['?', '#']);
    last.is_empty() || last.ends_with('"') || (is_in_path && last.chars().all(char::is_alphabetic))
}
