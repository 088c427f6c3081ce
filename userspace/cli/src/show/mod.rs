//! Replies as people read them. All text reaches the terminal through a [`Page`], which escapes it.

mod accounts;
mod audit;
mod explain;
mod lists;
mod status;
mod table;
mod usage;

use std::{
    borrow::Cow,
    fmt::Display,
    io::{self, BufWriter, Write},
};

use anyhow::Result;
use edge_limiter_control::Done;
use edge_limiter_limits::{Mode, Moment, Numbers};
use serde::Serialize;

use self::table::Table;
pub(crate) use self::{status::status, usage::usage};
use crate::arguments::Common;

pub(crate) trait Show: Serialize {
    fn show(&self, page: &mut Page);
}

#[derive(Default)]
pub(crate) struct Page(String);

impl Common {
    pub(crate) fn print(&self, reply: &impl Show) -> Result<()> {
        let mut output = BufWriter::new(io::stdout().lock());
        if self.json {
            serde_json::to_writer_pretty(&mut output, reply).map_err(io::Error::from)?;
            writeln!(output)?;
        } else {
            let mut page = Page::default();
            reply.show(&mut page);
            output.write_all(page.text().as_bytes())?;
        }
        Ok(output.flush()?)
    }
}

impl Page {
    pub(crate) fn text(&self) -> &str {
        &self.0
    }

    pub(crate) fn line(&mut self, text: impl Display) {
        self.0 += &plain(&text.to_string());
        self.0.push('\n');
    }

    pub(crate) fn heading(&mut self, text: impl Display) {
        self.gap();
        self.line(text);
    }

    pub(crate) fn notes(&mut self, notes: &[String]) {
        notes.iter().for_each(|note| self.line(format_args!("note: {note}")));
    }

    pub(crate) fn warnings(&mut self, warnings: &[String]) {
        if !warnings.is_empty() {
            self.gap();
        }
        warnings.iter().for_each(|warning| self.line(format_args!("warning: {warning}")));
    }

    /// Leaves out the columns that are empty, and a table without rows.
    pub(crate) fn table<const N: usize>(
        &mut self,
        titles: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let mut table = Table::new(titles);
        rows.into_iter().for_each(|row| table.push(&row));
        if !table.is_empty() {
            self.gap();
            table.write_to(&mut self.0);
        }
    }

    fn gap(&mut self) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
    }
}

impl Show for Done {
    fn show(&self, page: &mut Page) {
        page.line(&self.message);
        page.notes(&self.notes);
    }
}

/// Spells out the characters that would move a terminal's cursor or reorder its text.
pub(crate) fn plain(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.into();
    }
    let mut plain = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\0'..' ' | '\x7f'..'\u{a0}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                plain.extend(character.escape_default());
            }
            _ => plain.push(character),
        }
    }
    plain.into()
}

/// A value's text, or none.
pub(crate) fn cell(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// `5/s, burst 9, mode warn`.
fn stated(numbers: Numbers, mode: Option<Mode>) -> String {
    let parts = [numbers.to_string(), cell(mode.map(|mode| format!("mode {mode}")))];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
}

/// To the second.
pub(crate) fn time(moment: Moment) -> String {
    Moment::from_seconds(moment.seconds()).to_string()
}
