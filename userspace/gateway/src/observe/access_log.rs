//! One line of JSON for each request, with all that `replay` needs and no credential or query.
//!
//! The line is put together by hand: it is on every request's path.

use std::{io::Write, net::IpAddr};

use edge_limiter_limits::{Digest, Micros, Mode, Moment};

use crate::request::Exchange;

/// What one worker holds for a reader that has stalled.
const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Lines {
    text: Vec<u8>,
    pub(super) dropped: u64,
    /// The second of the last line, and its text up to the fraction.
    second: (u64, String),
}

/// The members of an object after its first.
struct Members<'a>(&'a mut Vec<u8>);

impl Lines {
    pub(super) fn take(&mut self) -> Vec<u8> {
        let room = Vec::with_capacity(self.text.len() + self.text.len() / 4);
        std::mem::replace(&mut self.text, room)
    }

    pub(super) fn add(&mut self, exchange: &Exchange, now: Moment) {
        if self.text.len() >= MAX_BYTES {
            self.dropped += 1;
            return;
        }
        self.begin(exchange.started);
        let mut line = Members(&mut self.text);
        line.text("id", exchange.id.as_str());
        line.address("address", exchange.client.address);
        if let Some(names) =
            exchange.connection.tls.as_ref().and_then(|tls| tls.fingerprints.as_ref())
        {
            line.text("ja3", &names.ja3);
            line.text("ja4", &names.ja4);
        }
        line.text("method", exchange.method.as_str());
        line.some_text("host", exchange.notes.host.as_ref().and_then(|host| host.to_str().ok()));
        line.text("path", exchange.uri.path());
        line.some_text("route", exchange.resolved_route().map(|route| route.name.as_str()));
        if let Some(status) = exchange.status {
            line.raw("status", status.as_str());
        }
        line.some_text(
            "code",
            exchange.refusal.as_ref().map(|refusal| refusal.code().name()).as_deref(),
        );
        line.number("bytes", exchange.bytes_sent);
        line.number("duration_us", (now - exchange.started).0);
        if let Some(caller) = &exchange.caller {
            line.text("user", caller.user_name());
            line.digest("caller", caller.user.digest);
            line.some_text("org", caller.org_name());
            line.some_text(
                "key_id",
                caller.api_key.as_ref().and_then(|key| key.label.rsplit(' ').next()),
            );
        }
        line.some_text("plan", exchange.plan_name().map(|plan| &**plan));
        if let Some((decided, is_admitted)) = exchange.notes.decided {
            line.raw("admitted", if is_admitted { "true" } else { "false" });
            line.number(
                "decided_us",
                (exchange.bill.charged_at().unwrap_or(decided) - exchange.started).0,
            );
            line.bill(exchange);
        }
        self.text.extend_from_slice(b"}\n");
    }

    fn begin(&mut self, time: Moment) {
        if self.second.0 != time.seconds() {
            self.second = (
                time.seconds(),
                time.timestamp().strftime("{\"time\":\"%Y-%m-%dT%H:%M:%S.").to_string(),
            );
        }
        self.text.extend_from_slice(self.second.1.as_bytes());
        // The leading 1 keeps the zeroes, and is left out.
        let fraction = Micros::SECOND.0 + time.0 % Micros::SECOND.0;
        self.text.extend_from_slice(&itoa::Buffer::new().format(fraction).as_bytes()[1..]);
        self.text.extend_from_slice(b"Z\"");
    }
}

impl Members<'_> {
    fn bill(&mut self, exchange: &Exchange) {
        let bill = &exchange.bill;
        self.some_text(
            "limit",
            bill.blamed_line().map(|line| line.active(exchange).limit.name.as_str()),
        );
        if bill.is_void {
            self.raw("refunded", "true");
        }
        let lines = || bill.lines.iter().map(|line| (line, line.active(exchange)));
        let mut excesses = lines()
            .filter(|(line, active)| line.is_over() && active.limit.mode != Mode::Enforce)
            .peekable();
        if excesses.peek().is_some() && bill.blamed.is_none() {
            self.json(
                "would_refuse",
                &excesses.map(|(_, active)| &active.limit.name).collect::<Vec<_>>(),
            );
        }
        let keys =
            lines().filter_map(|(line, active)| Some((&active.scope, line.own_subject()?.digest)));
        self.map("keys", keys);
        let used = lines().filter(|_| bill.blamed.is_none());
        self.map(
            "used",
            used.filter_map(|(line, active)| {
                Some((active.limit.unit.as_ref()?, line.settled_cost()))
            }),
        );
    }

    fn map<'a>(
        &mut self,
        name: &str,
        entries: impl Iterator<Item = (&'a String, impl serde::Serialize)>,
    ) {
        let mut entries = entries.peekable();
        if entries.peek().is_some() {
            self.json(name, &entries.collect::<std::collections::BTreeMap<_, _>>());
        }
    }

    #[inline(always)]
    fn raw(&mut self, name: &str, json: &str) {
        self.0.extend_from_slice(b",\"");
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(b"\":");
        self.0.extend_from_slice(json.as_bytes());
    }

    #[inline(always)]
    fn number(&mut self, name: &str, number: u64) {
        self.raw(name, itoa::Buffer::new().format(number));
    }

    fn json(&mut self, name: &str, value: &impl serde::Serialize) {
        self.raw(name, "");
        // Writing to a vector cannot fail.
        drop(serde_json::to_writer(&mut *self.0, value));
    }

    #[inline(always)]
    fn text(&mut self, name: &str, text: &str) {
        self.raw(name, "\"");
        if text.bytes().fold(true, |plain, byte| {
            plain & matches!(byte, b' ' | b'!' | b'#'..=b'[' | b']'..=b'~')
        }) {
            self.0.extend_from_slice(text.as_bytes());
        } else {
            self.escape(text);
        }
        self.0.push(b'"');
    }

    /// Only ASCII is written, so that nothing in a log can steer the terminal that shows it.
    #[cold]
    fn escape(&mut self, text: &str) {
        for unit in text.encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte @ (b'"' | b'\\')) => self.0.extend_from_slice(&[b'\\', byte]),
                Ok(byte @ b' '..=b'~') => self.0.push(byte),
                _ => drop(write!(self.0, "\\u{unit:04x}")),
            }
        }
    }

    #[inline(always)]
    fn some_text(&mut self, name: &str, text: Option<&str>) {
        if let Some(text) = text {
            self.text(name, text);
        }
    }

    fn digest(&mut self, name: &str, digest: Digest) {
        self.raw(name, "\"");
        self.0.extend_from_slice(&digest.to_hex());
        self.0.push(b'"');
    }

    fn address(&mut self, name: &str, address: IpAddr) {
        self.raw(name, "\"");
        match address {
            IpAddr::V4(address) => {
                for (octet, after) in address.octets().into_iter().zip(*b"...\"") {
                    self.0.extend_from_slice(itoa::Buffer::new().format(octet).as_bytes());
                    self.0.push(after);
                }
            }
            IpAddr::V6(address) => drop(write!(self.0, "{address}\"")),
        }
    }
}
