//! Sorts a folder's entries into ours, other people's, and those that do not count.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};

use super::{Name, ObjectId};

/// What version control, desktops and file systems leave in a folder that its owner calls empty.
/// In lower case.
const CLUTTER: &[&str] = &[
    // Version control and packaging.
    ".empty",
    ".gitattributes",
    ".gitignore",
    ".gitkeep",
    ".hgignore",
    ".hgkeep",
    ".keep",
    ".keepme",
    ".placeholder",
    // Windows.
    "$recycle.bin",
    "desktop.ini",
    "ehthumbs.db",
    "system volume information",
    "thumbs.db",
    // macOS.
    ".documentrevisions-v100",
    ".ds_store",
    ".fseventsd",
    ".localized",
    ".metadata_never_index",
    ".spotlight-v100",
    ".temporaryitems",
    ".trashes",
    "icon\r",
    // Other desktops, file systems and file servers.
    ".directory",
    ".snap",
    ".snapshot",
    ".snapshots",
    ".trash",
    ".zfs",
    "@eadir",
    "lost+found",
];

/// The same by how names start. NFS and FUSE rename a file that is deleted while it is open.
const CLUTTER_PREFIXES: &[&str] = &["._", ".fuse_hidden", ".keep_", ".nfs", ".trash-"];

/// What a folder holds.
#[derive(Default)]
pub(crate) struct Listing {
    pub ours: BTreeSet<Name>,
    pub objects: BTreeSet<ObjectId>,
    pub foreign: Vec<OsString>,
}

impl Listing {
    pub(super) fn of(entries: Vec<OsString>) -> Self {
        let mut listing = Self::default();
        for entry in entries {
            match entry.to_str().and_then(Name::parse) {
                Some(Name::Object(id)) => drop(listing.objects.insert(id)),
                Some(name) => drop(listing.ours.insert(name)),
                None if is_clutter(&entry) => {}
                None => listing.foreign.push(entry),
            }
        }
        listing
    }

    pub fn is_empty(&self) -> bool {
        self.ours.is_empty() && self.objects.is_empty() && self.foreign.is_empty()
    }
}

fn is_clutter(entry: &OsStr) -> bool {
    let name = entry.to_string_lossy().to_ascii_lowercase();
    CLUTTER.contains(&&*name) || CLUTTER_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
