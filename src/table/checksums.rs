//! Checks all of a table's own checksums, which is several times faster than reading its entries.

use super::block::Block;
use super::partitions::Partition;
use super::{Extent, Table, filter};
use crate::error::Result;

impl Table {
    /// Large values are not read.
    pub fn check_checksums(&self) -> Result<()> {
        let partitions = &self.meta()?.partitions;
        for number in 0..partitions.count {
            self.check_partition(&partitions.get(&self.file, number)?)?;
        }
        let filters = partitions.filters();
        let lines = self.file.read_raw(filters.start, (filters.end - filters.start) as usize)?;
        let mut lines = filters.step_by(filter::LINE_LEN).zip(lines.chunks(filter::LINE_LEN));
        lines.try_for_each(|(offset, line)| self.file.check(offset, line))
    }

    fn check_partition(&self, partition: &Partition) -> Result<()> {
        let index_at = Extent::of_index_block(partition);
        let malformed = || self.malformed(index_at);
        let index = self.read(index_at)?;
        let index = Block::new(&index).ok_or_else(malformed)?;
        let start = u64::from(partition.start.data);
        let data =
            self.file.read_raw(start, (partition.end.data - partition.start.data) as usize)?;
        for entry in 0..index.len() {
            let at = Extent::of_data_block(index, entry).ok_or_else(malformed)?;
            let from = at.offset.checked_sub(start).and_then(|from| data.get(from as usize..));
            self.file
                .check(at.offset, from.and_then(|it| it.get(..at.len)).ok_or_else(malformed)?)?;
        }
        Ok(())
    }
}
