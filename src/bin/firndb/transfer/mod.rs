//! `export` and `import`, each streamed in bounded memory.

mod export;
mod fields;
mod format;
mod import;
mod ldb;
mod lmdb;
mod loader;
mod objects;
mod restore;
mod source;
mod table;
mod taken;
mod target;

pub use export::Export;
pub use format::Definition;
pub use import::Import;
