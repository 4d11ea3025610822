//! The log as history: reading it from a position, keeping it for those who do, and following a writer
//! in another process.

mod bookmarks;
mod consumers;
mod follower;
pub(super) mod keeper;
mod load;
mod restore;
mod tail;
mod waypoints;

pub(super) use bookmarks::Bookmarks;
pub(super) use follower::Follower;
pub(crate) use load::Load;
pub(crate) use tail::{Keyspaces, Reach, Step, Tail, check_kept};
pub(super) use waypoints::Waypoints;
