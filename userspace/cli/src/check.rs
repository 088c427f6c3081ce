//! `check`.

use std::path::PathBuf;

use anyhow::Result;
use edge_limiter_config::PlanSummary;
use serde::Serialize;

use crate::{
    arguments::Common,
    show::{Page, Show},
};

#[derive(Serialize)]
struct Checked {
    file: PathBuf,
    plans: Vec<PlanSummary>,
    warnings: Vec<String>,
}

pub(crate) fn check(common: &Common) -> Result<()> {
    let config = common.required_config()?;
    edge_limiter_control::validate(&config)?;
    edge_limiter_gateway::check_protos(&config)?;
    let mut warnings: Vec<_> = config.warnings.iter().map(ToString::to_string).collect();
    if config.has_nothing_to_do() {
        warnings
            .push("it serves and filters nothing, so `run` will need --upstream or --iface".into());
    }
    common.print(&Checked {
        file: config.file.clone().unwrap_or_default(),
        plans: config.summaries(),
        warnings,
    })
}

impl Show for Checked {
    fn show(&self, page: &mut Page) {
        page.line(format_args!("{} is valid.", self.file.display()));
        for summary in self.plans.iter().filter(|summary| !summary.limits.is_empty()) {
            page.heading(match (&summary.plan, summary.is_default) {
                (Some(plan), true) => format!("Plan {plan} (the default)"),
                (Some(plan), false) => format!("Plan {plan}"),
                (None, _) if self.plans.len() > 1 => "Callers on no plan".to_owned(),
                (None, _) => "Limits".to_owned(),
            });
            let limits =
                summary.limits.iter().map(|(name, sentence)| format!("  - {sentence} [{name}]"));
            limits
                .chain(summary.costs.iter().map(|cost| format!("  - {cost}")))
                .for_each(|line| page.line(line));
        }
        page.warnings(&self.warnings);
    }
}
