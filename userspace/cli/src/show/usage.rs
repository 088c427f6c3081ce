//! `usage`, as a table and as CSV.

use std::{
    borrow::Cow,
    io::{self, Write},
};

use anyhow::Result;
use edge_limiter_control::commands::{Usage, UsageReport};
use edge_limiter_limits::text::grouped;

use super::{Page, Show, cell, plain, time};
use crate::arguments::Common;

pub(crate) fn usage(common: &Common, command: Usage, as_csv: bool) -> Result<()> {
    let output = if as_csv {
        csv(&common.client()?.call(&command)?)?
    } else if common.json && command.all {
        // Reading a million lines only to indent them would double the wait.
        let mut json = common.client()?.send::<Usage>(serde_json::to_vec(&command)?)?;
        json.push(b'\n');
        json
    } else {
        return common.ask(command);
    };
    Ok(io::stdout().write_all(&output)?)
}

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

fn csv(report: &UsageReport) -> Result<Vec<u8>> {
    let titles =
        "name,org,subject,plan,unit,limit,used,remaining,granted,overage,period_start,reset_at";
    let mut output = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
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
        let texts = texts.map(|text| inert(text.unwrap_or_default()));
        output.serialize((texts, counts, line.period_start, line.reset_at))?;
    }
    Ok(output.into_inner()?)
}

/// A spreadsheet would run a cell that starts like a formula.
fn inert(text: &str) -> Cow<'_, str> {
    let text = plain(text);
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{text}").into() } else { text }
}
