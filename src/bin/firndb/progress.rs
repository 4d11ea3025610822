//! Progress displays. They are drawn on standard error if that is a terminal, and erased on drop.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

fn start(label: &'static str, total: Option<u64>, figures: &str) -> ProgressBar {
    let template = match total {
        Some(_) => format!("{{msg}} {{wide_bar}} {figures}, {{eta}} left"),
        None => format!("{{spinner}} {{msg}} {figures}"),
    };
    let style = ProgressStyle::with_template(&template).expect("the templates are valid");
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style).with_message(label);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}

pub fn of_bytes(label: &'static str, total: Option<u64>) -> ProgressBar {
    start(label, total, "{bytes}")
}

pub fn of_records(label: &'static str, total: Option<u64>) -> ProgressBar {
    start(label, total, "{human_pos} records")
}

pub fn of_pieces(label: &'static str) -> ProgressBar {
    start(label, Some(1), "{percent}%")
}

/// Moves a bar of records, though not for each one, which would cost more than reading it.
pub fn reach(bar: &ProgressBar, records: u64) {
    if records.is_multiple_of(1024) {
        bar.set_position(records);
    }
}

/// Shows a spinner during work that cannot tell how far it is.
pub fn during<T>(label: &'static str, work: impl FnOnce() -> T) -> T {
    let _spinner = start(label, None, "{elapsed}");
    work()
}
