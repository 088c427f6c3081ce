//! Medians, and the tables that show them.

use comfy_table::{CellAlignment, Table, presets::ASCII_MARKDOWN};
use edge_limiter_limits::text::grouped;
use edge_limiter_testbed::process::Usage;

use crate::load::Tally;

/// One turn, or the medians of several.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    /// Microseconds a request.
    pub(crate) cpu: f64,
    pub(crate) per_second: f64,
    /// Milliseconds.
    pub(crate) p99: f64,
    /// Megabytes.
    pub(crate) memory: f64,
}

pub(crate) struct Row {
    pub(crate) name: String,
    pub(crate) median: Sample,
    cpu_range: (f64, f64),
}

impl Sample {
    pub(crate) fn new(tally: &Tally, before: Usage, after: Usage) -> Self {
        Self {
            cpu: after.cpu.saturating_sub(before.cpu).as_secs_f64() * 1e6 / tally.requests as f64,
            per_second: tally.per_second(),
            p99: tally.p99.as_secs_f64() * 1e3,
            memory: after.memory as f64 / 1e6,
        }
    }
}

impl Row {
    pub(crate) fn new(name: &str, samples: &[Sample]) -> Self {
        let sorted = |figure: fn(&Sample) -> f64| {
            let mut figures: Vec<_> = samples.iter().map(figure).collect();
            figures.sort_by(f64::total_cmp);
            figures
        };
        let (cpu, middle) = (sorted(|sample| sample.cpu), samples.len() / 2);
        let median = Sample {
            cpu: cpu[middle],
            per_second: sorted(|sample| sample.per_second)[middle],
            p99: sorted(|sample| sample.p99)[middle],
            memory: sorted(|sample| sample.memory)[middle],
        };
        Self { name: name.to_owned(), median, cpu_range: (cpu[0], cpu[cpu.len() - 1]) }
    }
}

pub(crate) fn print_comparison(title: &str, rows: &[Row]) {
    let headings = ["", "CPU µs", "Range", "First ÷ this", "A second", "p99 ms", "Memory MB"];
    let cells = rows.iter().map(|Row { name, median, cpu_range: (least, most) }| {
        [
            name.clone(),
            format!("{:.1}", median.cpu),
            format!("{least:.1}–{most:.1}"),
            format!("{:.2}", rows[0].median.cpu / median.cpu),
            grouped(median.per_second as u64),
            format!("{:.2}", median.p99),
            format!("{:.0}", median.memory),
        ]
    });
    print_table(title, headings, cells);
}

/// In Markdown.
pub(crate) fn print_table<const N: usize>(
    title: &str,
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) {
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN).set_header(headings).add_rows(rows);
    for column in table.column_iter_mut().skip(1) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    println!("\n{title}\n\n{table}");
}
