//! All that a simulated disk holds at one instant, and what a power cut leaves of it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::contents::{Contents, PAGE};

/// A file, under any number of names.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Inode(pub u64);

#[derive(Clone, Copy)]
pub(super) enum Node {
    File(Inode),
    Folder,
}

type Entries = BTreeMap<OsString, Node>;
/// Names that appear or go, all or none of them.
type Change = Vec<(OsString, Option<Node>)>;

#[derive(Clone, Default)]
struct Folder {
    cached: Entries,
    stored: Entries,
    unsynced: Vec<Change>,
}

fn apply(change: &Change, entries: &mut Entries) {
    for (name, node) in change {
        match node {
            Some(node) => entries.insert(name.clone(), *node),
            None => entries.remove(name),
        };
    }
}

/// Decides what one power cut spares.
pub(super) struct Luck {
    rng: fastrand::Rng,
    /// The chance that unsynced data survives, and that an unsynced change to a folder does.
    odds: (f32, f32),
    /// The unit in which data is lost: a page or a sector.
    pub grain: usize,
}

impl Luck {
    fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut odds = || [0.0, 0.5, 0.5, 0.9, 1.0][rng.usize(..5)];
        Self { odds: (odds(), odds()), grain: if rng.bool() { PAGE } else { 512 }, rng }
    }

    /// Which of some successive states reached the drive, if any did.
    pub fn survivor<'a, T>(&mut self, states: &'a [T]) -> Option<&'a T> {
        let latest = self.rng.f32() < self.odds.0;
        let survivor = if latest { states.last() } else { self.rng.choice(states) };
        survivor.filter(|_| latest || self.rng.f32() < self.odds.0)
    }
}

/// The page cache and the drive. A clone is cheap, and is what a killed process leaves.
#[derive(Clone)]
pub struct Image {
    folders: BTreeMap<PathBuf, Arc<Folder>>,
    files: BTreeMap<Inode, Arc<Contents>>,
    last_inode: Inode,
}

impl Default for Image {
    fn default() -> Self {
        let folders = BTreeMap::from([("/".into(), Arc::default())]);
        Self { folders, files: BTreeMap::new(), last_inode: Inode::default() }
    }
}

impl Image {
    /// A disk on which `dir` durably holds the files of a real folder.
    pub fn of_folder(real: &Path, dir: &Path) -> Self {
        let mut image = Self::default();
        image.link(dir, Node::Folder).unwrap();
        for entry in std::fs::read_dir(real).unwrap().map(Result::unwrap) {
            image = image.with_file(&dir.join(entry.file_name()), std::fs::read(entry.path()).ok());
        }
        dir.ancestors().for_each(|folder| image.sync_dir(folder, &[]).unwrap());
        image
    }

    /// All that was synced, and a part of the rest that follows from `seed`.
    pub fn after_power_cut(&self, seed: u64) -> Self {
        let mut luck = Luck::new(seed);
        let mut unvisited = vec![PathBuf::from("/")];
        let mut left = Self { last_inode: self.last_inode, ..Self::default() };
        while let Some(path) = unvisited.pop() {
            let folder = &self.folders[&path];
            let mut stored = folder.stored.clone();
            for change in folder.unsynced.iter().filter(|_| luck.rng.f32() < luck.odds.1) {
                apply(change, &mut stored);
            }
            for (name, &node) in &stored {
                let Node::File(inode) = node else {
                    unvisited.push(path.join(name));
                    continue;
                };
                let contents = || Arc::new(self.files[&inode].after_power_cut(&mut luck));
                left.files.entry(inode).or_insert_with(contents);
            }
            let folder = Folder { cached: stored.clone(), stored, unsynced: Vec::new() };
            left.folders.insert(path, Arc::new(folder));
        }
        left
    }

    /// The path and the bytes of each file in `dir`.
    pub fn files_in(&self, dir: impl AsRef<Path>) -> BTreeMap<PathBuf, Arc<Vec<u8>>> {
        let paths =
            self.list(dir.as_ref()).unwrap().into_iter().map(|name| dir.as_ref().join(name));
        let with_bytes = |path: PathBuf| {
            let inode = self.inode(&path).ok()?;
            Some((path, self.file(inode).cached.clone()))
        };
        paths.filter_map(with_bytes).collect()
    }

    /// A copy in which a file has other bytes, or is gone.
    pub fn with_file(&self, path: &Path, bytes: Option<Vec<u8>>) -> Self {
        let mut image = self.clone();
        let node = bytes.map(|bytes| Node::File(image.add_file(Contents::synced(bytes))));
        image.change(&[(path, node)]).unwrap();
        image
    }

    /// The bytes that all files with a name take.
    pub fn space_used(&self) -> usize {
        self.named().iter().map(|inode| self.files[inode].space).sum()
    }

    pub(super) fn named(&self) -> BTreeSet<Inode> {
        inodes(self.folders.values().flat_map(|folder| folder.cached.values()))
    }

    fn folder(&self, path: &Path) -> io::Result<&Folder> {
        Ok(self.folders.get(path).ok_or(ErrorKind::NotFound)?)
    }

    fn folder_mut(&mut self, path: &Path) -> io::Result<&mut Folder> {
        Ok(Arc::make_mut(self.folders.get_mut(path).ok_or(ErrorKind::NotFound)?))
    }

    pub(super) fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        Ok(self.folder(dir)?.cached.keys().cloned().collect())
    }

    fn node(&self, path: &Path) -> Option<Node> {
        self.folder(path.parent()?).ok()?.cached.get(path.file_name()?).copied()
    }

    pub(super) fn inode(&self, path: &Path) -> io::Result<Inode> {
        match self.node(path).ok_or(ErrorKind::NotFound)? {
            Node::File(inode) => Ok(inode),
            Node::Folder => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub(super) fn file(&self, inode: Inode) -> &Contents {
        &self.files[&inode]
    }

    pub(super) fn file_mut(&mut self, inode: Inode) -> &mut Contents {
        Arc::make_mut(self.files.get_mut(&inode).expect("an open file is kept"))
    }

    pub(super) fn add_file(&mut self, contents: Contents) -> Inode {
        self.last_inode.0 += 1;
        self.files.insert(self.last_inode, Arc::new(contents));
        self.last_inode
    }

    /// Adds a name that does not exist yet.
    pub(super) fn link(&mut self, path: &Path, node: Node) -> io::Result<()> {
        if self.node(path).is_some() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.change(&[(path, Some(node))])?;
        if let Node::Folder = node {
            self.folders.insert(path.to_owned(), Arc::default());
        }
        Ok(())
    }

    /// Changes names in one folder, as one step.
    pub(super) fn change(&mut self, paths: &[(&Path, Option<Node>)]) -> io::Result<()> {
        let dir = paths[0].0.parent().ok_or(ErrorKind::InvalidInput)?;
        let in_dir = |&(path, node): &(&Path, _)| (path.strip_prefix(dir).unwrap().into(), node);
        let change = paths.iter().map(in_dir).collect();
        let folder = self.folder_mut(dir)?;
        apply(&change, &mut folder.cached);
        folder.unsynced.push(change);
        Ok(())
    }

    /// Makes a folder's entries durable, and forgets files that nothing can reach any more.
    pub(super) fn sync_dir(&mut self, dir: &Path, open: &[Inode]) -> io::Result<()> {
        let folder = self.folder_mut(dir)?;
        folder.unsynced.drain(..).for_each(|change| apply(&change, &mut folder.stored));
        let reachable = inodes(self.folders.values().flat_map(|folder| {
            folder.stored.values().chain(folder.unsynced.iter().flatten().flat_map(|new| &new.1))
        }));
        self.files.retain(|inode, _| reachable.contains(inode) || open.contains(inode));
        Ok(())
    }
}

fn inodes<'a>(nodes: impl Iterator<Item = &'a Node>) -> BTreeSet<Inode> {
    nodes
        .filter_map(|&node| if let Node::File(inode) = node { Some(inode) } else { None })
        .collect()
}
