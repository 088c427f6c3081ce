//! `usage`, as a table and as CSV.

use std::io;

use anyhow::Result;
use edge_limiter_control::commands::UsageReport;
use edge_limiter_limits::text::grouped;

use super::{Page, Show, cell, plain, time};

impl Show for UsageReport {
    fn show(&self, page: &mut Page) {
        let if_any = |count: u64| cell((count > 0).then(|| grouped(count)));
        let rows = self.limits.iter().map(|line| {
            [
                line.name.clone(),
                line.subject.to_string(),
                cell(line.plan.as_ref()),
                grouped(line.used),
                line.limit.map_or("unlimited".into(), grouped),
                cell(line.unit.as_ref()),
                cell(line.remaining.map(grouped)),
                if_any(line.granted),
                if_any(line.overage),
                cell(line.period_start.map(time)),
                cell(line.reset_at.map(time)),
            ]
        });
        let titles = [
            "LIMIT", "WHO", "PLAN", "USED", "OF", "UNIT", "LEFT", "GRANTED", "OVERAGE", "SINCE",
            "RESETS",
        ];
        page.table(titles, rows);
        if self.limits.is_empty() {
            page.line("No usage is counted for that.");
        }
    }
}

pub(crate) fn usage_as_csv(report: &UsageReport) -> Result<()> {
    let titles =
        "name,org,subject,plan,unit,limit,used,remaining,granted,overage,period_start,reset_at";
    let mut output = csv::Writer::from_writer(Vec::new());
    output.write_record(titles.split(','))?;
    for line in &report.limits {
        let texts = [
            Some(&*line.name),
            line.org.as_deref(),
            Some(&line.subject),
            line.plan.as_deref(),
            line.unit.as_deref(),
        ];
        let counts =
            [line.limit, Some(line.used), line.remaining, Some(line.granted), Some(line.overage)];
        let texts = texts.map(|text| inert(text.unwrap_or_default())).into_iter();
        output.write_record(
            texts.chain(counts.map(cell)).chain([line.period_start, line.reset_at].map(cell)),
        )?;
    }
    Ok(io::Write::write_all(&mut io::stdout(), &output.into_inner()?)?)
}

/// A spreadsheet would run a cell that starts like a formula.
fn inert(text: &str) -> String {
    let text = plain(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}
