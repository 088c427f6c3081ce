//! `audit`.

use edge_limiter_control::commands::{AuditEntry, AuditLog};
use serde_json::Value;

use super::{Page, Show, cell, time};

impl Show for AuditLog {
    fn show(&self, page: &mut Page) {
        let rows = self.entries.iter().map(
            |AuditEntry { at, actor, command, arguments, created, error }| {
                let arguments = arguments.as_object().into_iter().flatten();
                let arguments: String =
                    arguments.map(|(name, value)| format!(" {name}={}", bare(value))).collect();
                let command = format!("{}{arguments}", command.replace('/', " "));
                let result =
                    error.as_ref().map(|error| format!("failed: {error}")).or(created.clone());
                [time(*at), cell(actor.name.as_ref()), actor.via.clone(), command, cell(result)]
            },
        );
        page.table(["AT", "WHO", "VIA", "COMMAND", "RESULT"], rows);
        if self.entries.is_empty() {
            page.line("No change is on record.");
        }
        page.notes(&self.notes);
    }
}

fn bare(value: &Value) -> String {
    match value {
        Value::String(word) if !word.contains(' ') => word.clone(),
        Value::Array(items) => items.iter().map(bare).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}
