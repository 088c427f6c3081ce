//! `replay`.

use std::{fs, path::PathBuf};

use anyhow::{Result, ensure};
use edge_limiter_limits::{
    Mode,
    text::{counted, grouped},
};
use edge_limiter_replay::Report;
use indicatif::{ProgressBar, ProgressStyle};

use crate::{
    arguments::Common,
    show::{Page, Show, cell, time},
};

pub(crate) fn replay(common: &Common, files: &[PathBuf]) -> Result<()> {
    let config = common.required_config()?;
    ensure!(
        !config.routes.is_empty(),
        "the configuration has no routes to send requests through; add an upstream"
    );
    let size = files.iter().filter_map(|file| fs::metadata(file).ok()).map(|file| file.len()).sum();
    // It draws only on a terminal.
    let bar = ProgressBar::new(size)
        .with_style(ProgressStyle::with_template("replaying {wide_bar} {bytes}, {eta} left")?);
    let report = edge_limiter_replay::replay(&config, files, &mut |bytes| bar.set_position(bytes));
    bar.finish_and_clear();
    common.print(&report?)
}

impl Show for Report {
    fn show(&self, page: &mut Page) {
        let span = cell(
            self.from
                .zip(self.to)
                .map(|(from, to)| format!(" from {} to {}", time(from), time(to))),
        );
        let share = 100.0 * self.refused as f64 / self.requests.max(1) as f64;
        page.line(format_args!(
            "Of {}{span}, {} ({share:.2}%) would be refused.",
            counted(self.requests, "request"),
            grouped(self.refused)
        ));
        if self.would_refuse > 0 {
            page.line(format_args!(
                "{} more would be if every limit were enforced.",
                grouped(self.would_refuse)
            ));
        }
        if let Some([refused, admitted]) =
            self.newly_refused.zip(self.newly_admitted).map(|(a, b)| [a, b].map(grouped))
        {
            page.line(format_args!(
                "Against what happened: {refused} newly refused, {admitted} newly admitted."
            ));
        }
        if self.skipped > 0 {
            page.line(format_args!(
                "{} never came before the limits: no route, no credentials, or a health check.",
                grouped(self.skipped)
            ));
        }

        let plans = self.limits.iter().flat_map(|limit| {
            limit.plans.iter().map(|need| {
                let mode = cell((limit.mode != Mode::Enforce).then_some(limit.mode));
                let [callers, refused] = [need.callers, need.callers_refused].map(grouped);
                [
                    limit.name.clone(),
                    mode,
                    cell(need.plan.as_ref()),
                    need.numbers.to_string(),
                    callers,
                    refused,
                    need.spares_nearly_all.to_string(),
                ]
            })
        });
        page.table(
            ["LIMIT", "MODE", "PLAN", "ALLOWS", "CALLERS", "OF THEM REFUSED", "WOULD SPARE 99.9%"],
            plans,
        );
        for limit in self.limits.iter().filter(|limit| limit.refused + limit.throttled > 0) {
            let throttled = cell(
                (limit.throttled > 0)
                    .then(|| format!(", and throttles {}", grouped(limit.throttled))),
            );
            page.heading(format_args!(
                "{} refuses {}{throttled}.",
                limit.name,
                counted(limit.refused, "request")
            ));
            for caller in &limit.most_refused {
                page.line(format_args!(
                    "  {}: {} of {}",
                    caller.subject,
                    grouped(caller.refused),
                    grouped(caller.requests)
                ));
            }
        }
        if self.unreadable > 0 {
            page.heading(format_args!(
                "{} could not be read, such as:",
                counted(self.unreadable, "line")
            ));
            self.unreadable_examples
                .iter()
                .for_each(|example| page.line(format_args!("  {example}")));
        }
        page.notes(&self.notes);
    }
}
