//! Hands a database's figures to the `metrics` crate.

use std::time::Duration;

use metrics::{counter, gauge};

use super::Stats;

impl Stats {
    pub(crate) fn record_metrics(&self, db: &str) {
        let labels = [("db", db.to_owned())];
        let counters = [
            ("firndb_commits_total", self.commits),
            ("firndb_syncs_total", self.syncs),
            ("firndb_conflicts_total", self.conflicts),
            ("firndb_reads_total", self.reads),
            ("firndb_filter_hits_total", self.filter_hits),
            ("firndb_log_written_bytes_total", self.log_bytes_written),
            ("firndb_table_written_bytes_total", self.table_bytes_written),
            ("firndb_background_errors_total", self.background_errors),
        ];
        for (name, count) in counters {
            counter!(name, &labels).absolute(count);
        }

        let levels = || self.keyspaces.iter().flat_map(|keyspace| &keyspace.levels);
        let blob_bytes: u64 = self.keyspaces.iter().map(|keyspace| keyspace.blob_bytes).sum();
        let gauges = [
            ("firndb_writable", f64::from(self.write_error.is_none())),
            ("firndb_keyspaces", self.keyspaces.len() as f64),
            ("firndb_table_bytes", levels().map(|level| level.bytes).sum::<u64>() as f64),
            ("firndb_blob_bytes", blob_bytes as f64),
            ("firndb_log_bytes", self.log_bytes as f64),
            ("firndb_history_bytes", self.history_bytes as f64),
            ("firndb_compaction_debt_bytes", self.compaction_debt as f64),
            ("firndb_memory_limit_bytes", self.memory_limit as f64),
            ("firndb_memtable_bytes", self.memtable_bytes as f64),
            ("firndb_index_bytes", self.index_bytes as f64),
            ("firndb_cache_bytes", self.cache_bytes as f64),
            ("firndb_snapshots", self.snapshots as f64),
            (
                "firndb_oldest_snapshot_seconds",
                self.oldest_snapshot.unwrap_or(Duration::ZERO).as_secs_f64(),
            ),
            ("firndb_stalled_seconds", self.stall_time.as_secs_f64()),
            ("firndb_damaged_parts", self.damage.len() as f64),
        ];
        for (name, value) in gauges {
            gauge!(name, &labels).set(value);
        }

        if let Some(backup) = &self.backup {
            gauge!("firndb_backup_healthy", &labels).set(f64::from(backup.error.is_none()));
            gauge!("firndb_backup_lag_seconds", &labels).set(backup.lag.as_secs_f64());
        }

        let latencies = [
            ("firndb_commit_seconds", self.commit_latency),
            ("firndb_lock_seconds", self.lock_latency),
            ("firndb_sync_seconds", self.sync_latency),
            ("firndb_stall_seconds", self.stall_latency),
        ];
        for (name, it) in latencies {
            let quantiles = [
                ("0.5", it.p50),
                ("0.9", it.p90),
                ("0.99", it.p99),
                ("0.999", it.p999),
                ("1", it.max),
            ];
            for (quantile, time) in quantiles {
                gauge!(name, "db" => db.to_owned(), "quantile" => quantile).set(time.as_secs_f64());
            }
        }
    }
}
