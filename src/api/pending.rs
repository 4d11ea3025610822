//! The future that async calls return.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::error::Result;

/// The result of an async call, such as [`Batch::commit_async`](crate::Batch::commit_async).
///
/// It borrows nothing, needs no particular runtime and holds no thread while it waits. It does nothing
/// until it is polled, and never waits for the disk, for room or for another commit within a poll.
///
/// Dropping it leaves its commit whole or absent. If whole, it comes before all that are made after the drop.
///
/// ```
/// # pollster::block_on(async {
/// let fruit = firndb::Db::temporary()?.keyspace("fruit")?;
/// fruit.put_async("pear", "green").await?;
/// assert_eq!(fruit.get("pear")?.unwrap(), "green");
/// # Ok::<(), firndb::Error>(())
/// # }).unwrap();
/// ```
#[must_use = "nothing happens until it is awaited"]
pub struct Pending<T>(Pin<Box<dyn Future<Output = Result<T>> + Send>>);

impl<T> Pending<T> {
    pub(crate) fn new(work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(Box::pin(work))
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.0.as_mut().poll(context)
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
