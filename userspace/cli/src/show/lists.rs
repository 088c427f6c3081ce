//! `list`.

use edge_limiter_control::commands::{Banned, Listed, Lists, Origin, Slowed};
use edge_limiter_limits::text::counted;

use super::{Page, Show, cell, time};

impl Show for Lists {
    fn show(&self, page: &mut Page) {
        let listed = |state: &str, entry: &Listed| {
            let from = if entry.from == Origin::File { "file" } else { "command" };
            [
                entry.network.to_string(),
                state.into(),
                from.into(),
                cell(entry.until.map(time)),
                cell(entry.reason.as_ref()),
            ]
        };
        let allowed = self.allowed.iter().map(|entry| listed("allowed", entry));
        let blocked = self.blocked.iter().map(|entry| listed("blocked", entry));
        let banned = self.banned.iter().map(|Banned { source, ban }| {
            let why = format!("{}; strike {}", ban.why(), ban.strikes);
            [source.to_string(), "banned".into(), "gateway".into(), time(ban.until), why]
        });
        let slowed = self.slowed.iter().map(|Slowed { source, until }| {
            [
                source.to_string(),
                "slowed".into(),
                "gateway".into(),
                time(*until),
                "it ignores refusals".into(),
            ]
        });
        page.table(
            ["NETWORK", "STATE", "BY", "UNTIL", "REASON"],
            allowed.chain(blocked).chain(banned).chain(slowed),
        );
        if self.in_block_files > 0 {
            page.heading(format_args!(
                "The block files name {}.",
                counted(self.in_block_files as u64, "network")
            ));
        }
        if page.text().is_empty() {
            page.line("Nothing is allowed, blocked or banned.");
        }
    }
}
