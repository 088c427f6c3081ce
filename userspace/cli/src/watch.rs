//! `status --watch`.

use std::{
    io::{self, IsTerminal, Write},
    thread,
    time::Duration,
};

use anyhow::Result;
use edge_limiter_control::commands::Status;

use crate::{
    arguments::Common,
    show::{self, Page},
};

/// Moves to the top left corner, and erases the screen from there.
const CLEAR: &str = "\x1b[H\x1b[J";

pub(crate) fn watch(common: &Common) -> Result<()> {
    let (client, mut output, mut earlier) = (common.client()?, io::stdout(), None);
    loop {
        let report = client.call(&Status {})?;
        let text = if common.json {
            serde_json::to_string(&report)? + "\n"
        } else {
            let mut page = Page::default();
            show::status(&mut page, &report, earlier.as_ref());
            if output.is_terminal() {
                format!("{CLEAR}{}", page.text())
            } else {
                format!("{}\n", page.text())
            }
        };
        output.write_all(text.as_bytes())?;
        earlier = Some(report);
        thread::sleep(Duration::from_secs(1));
    }
}
