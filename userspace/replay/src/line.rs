//! One line of a log: common, combined, nginx's usual additions to those, or JSON.

use std::{borrow::Cow, collections::BTreeMap, net::IpAddr};

use edge_limiter_limits::{Digest, Micros, Moment};
use serde::Deserialize;

#[derive(Default)]
pub(crate) struct Line<'a> {
    /// When the limits met it.
    pub(crate) at: Moment,
    pub(crate) lasted: Micros,
    pub(crate) method: Cow<'a, str>,
    pub(crate) target: Cow<'a, str>,
    pub(crate) status: Option<u16>,
    /// Whether the time has no fraction of a second.
    pub(crate) is_coarse: bool,
    pub(crate) more: More<'a>,
}

/// The fields of JSON, under the gateway's own names and those of nginx's variables.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct More<'a> {
    #[serde(borrow, alias = "remote_addr")]
    address: Text<'a>,
    #[serde(borrow, alias = "http_x_forwarded_for")]
    pub(crate) forwarded_for: Text<'a>,
    #[serde(borrow, alias = "remote_user")]
    pub(crate) user: Text<'a>,
    #[serde(borrow)]
    pub(crate) host: Text<'a>,
    #[serde(borrow)]
    pub(crate) org: Text<'a>,
    #[serde(borrow)]
    pub(crate) plan: Text<'a>,
    #[serde(borrow)]
    pub(crate) key_id: Text<'a>,
    #[serde(borrow)]
    pub(crate) route: Text<'a>,
    pub(crate) caller: Option<Digest>,
    pub(crate) admitted: Option<bool>,
    pub(crate) refunded: bool,
    pub(crate) keys: BTreeMap<String, Digest>,
    pub(crate) used: BTreeMap<String, u64>,
    duration_us: Option<u64>,
    decided_us: u64,
    #[serde(borrow)]
    time: Text<'a>,
    #[serde(borrow)]
    time_iso8601: Text<'a>,
    #[serde(borrow)]
    time_local: Text<'a>,
    #[serde(borrow)]
    request: Text<'a>,
    #[serde(borrow, alias = "request_method")]
    method: Text<'a>,
    #[serde(borrow)]
    request_uri: Text<'a>,
    #[serde(borrow)]
    uri: Text<'a>,
    #[serde(borrow)]
    path: Text<'a>,
    status: Option<&'a serde_json::value::RawValue>,
    msec: Option<&'a serde_json::value::RawValue>,
    request_time: Option<&'a serde_json::value::RawValue>,
}

#[derive(Default, Deserialize)]
pub(crate) struct Text<'a>(#[serde(borrow)] Option<Borrowed<'a>>);

/// serde borrows a `Cow` only when it is a whole field.
#[derive(Deserialize)]
struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);

/// Remembers the last time in a log's own format, which the next line is likely to repeat.
#[derive(Default)]
pub(crate) struct Parser {
    last_time: (String, Option<Moment>),
}

impl<'a> Text<'a> {
    /// Logs write `-` or nothing for no value.
    pub(crate) fn get(&self) -> Option<&str> {
        self.0.as_ref().map(|text| &*text.0).filter(|text| !matches!(*text, "" | "-"))
    }

    fn take(&mut self) -> Option<Cow<'a, str>> {
        self.get()?;
        self.0.take().map(|text| text.0)
    }

    fn of(text: Option<&'a str>) -> Self {
        Self(text.map(|text| Borrowed(text.into())))
    }
}

impl Line<'_> {
    /// Whether the gateway wrote it.
    pub(crate) fn is_own(&self) -> bool {
        self.more.duration_us.is_some()
    }
}

impl Parser {
    pub(crate) fn parse<'a>(&mut self, text: &'a str) -> Option<(IpAddr, Line<'a>)> {
        let line = if text.starts_with('{') { self.json(text) } else { self.common(text) }?;
        Some((line.more.address.get()?.parse::<IpAddr>().ok()?.to_canonical(), line))
    }

    /// `[HOST:PORT] ADDRESS IDENT USER [TIME] "REQUEST" STATUS BYTES ["REFERER" "AGENT" ["FORWARDED-FOR"]]`.
    fn common<'a>(&mut self, text: &'a str) -> Option<Line<'a>> {
        // A client's user name may hold brackets, but servers escape its quotes.
        let (start, rest) = text.split_at(text.find("] \"")?);
        let (who, time) = start.rsplit_once(" [")?;
        let (request, rest) = quoted(rest)?;
        let (first, who) = who.split_once(' ')?;
        let (host, (address, who)) = match first.parse::<IpAddr>() {
            Ok(_) => (None, (first, who)),
            Err(_) => (Some(first), who.split_once(' ')?),
        };
        let forwarded_for =
            quoted(rest).and_then(|(_, rest)| quoted(quoted(rest)?.1)).map(|(hops, _)| hops);
        let [address, host, user, forwarded_for] =
            [Some(address), host, who.split_once(' ').map(|(_, user)| user), forwarded_for]
                .map(Text::of);
        let (method, target) = method_and_target(request);
        Some(Line {
            at: self.time(time)?,
            lasted: Micros::ZERO,
            method: method.into(),
            target: target.into(),
            status: Some(rest.split_ascii_whitespace().next()?.parse().ok()?),
            is_coarse: true,
            more: More { address, host, user, forwarded_for, ..More::default() },
        })
    }

    fn json<'a>(&mut self, text: &'a str) -> Option<Line<'a>> {
        let mut more: More = serde_json::from_str(text).ok()?;
        let number = |raw: Option<&serde_json::value::RawValue>| {
            raw?.get().trim_matches('"').parse::<f64>().ok()
        };
        let micros = |raw, most: u64| {
            let micros = (number(raw)? * 1e6).round();
            (0.0..=most as f64).contains(&micros).then_some(micros as u64)
        };
        let stated =
            [&more.time, &more.time_iso8601, &more.time_local].into_iter().find_map(Text::get);
        let is_coarse = more.msec.is_none() && !stated?.contains('.');
        let time = micros(more.msec, Moment::from(jiff::Timestamp::MAX).0)
            .map(Moment)
            .or_else(|| self.time(stated?))?;
        let (at, lasted) = match more.duration_us {
            Some(whole) => {
                (time + Micros(more.decided_us), Micros(whole.saturating_sub(more.decided_us)))
            }
            // nginx gives the time at which a request ended.
            None => micros(more.request_time, Micros::MAX.0)
                .map(Micros)
                .map_or((time, Micros::ZERO), |lasted| (time - lasted, lasted)),
        };
        let target = more.request_uri.take().or(more.path.take()).or(more.uri.take());
        let (method, target) = match (more.method.take(), target, more.request.get()) {
            (Some(method), Some(target), _) => (method, target),
            (.., request) => {
                let (method, target) =
                    method_and_target(request.or(more.request.0.as_ref().map(|_| ""))?);
                (method.to_owned().into(), target.to_owned().into())
            }
        };
        Some(Line {
            at,
            lasted,
            method,
            target,
            status: number(more.status).map(|status| status as u16),
            is_coarse,
            more,
        })
    }

    fn time(&mut self, text: &str) -> Option<Moment> {
        if text.as_bytes().get(2) != Some(&b'/') {
            return text.parse().ok();
        }
        if self.last_time.0 != text {
            self.last_time = (
                text.to_owned(),
                jiff::Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text).ok().map(Moment::from),
            );
        }
        self.last_time.1
    }
}

/// What is between the next pair of quotes, and what follows them.
fn quoted(text: &str) -> Option<(&str, &str)> {
    let (_, rest) = text.split_once('"')?;
    let is_escaped =
        |at: usize| rest[..at].bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1;
    let (end, _) = rest.match_indices('"').find(|&(at, _)| !is_escaped(at))?;
    Some((&rest[..end], &rest[end + 1..]))
}

/// What a client sent may be anything. It then matches no route.
fn method_and_target(request: &str) -> (&str, &str) {
    let mut words = request.split(' ');
    (words.next().unwrap_or_default(), words.next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_format_gives_the_same_request() {
        let lines = [
            r#"192.0.2.7 - ada [17/Jan/2027:15:00:00 +0300] "GET /a?b=c HTTP/1.0" 401 5"#,
            r#"::ffff:192.0.2.7 - ada [17/Jan/2027:12:00:00 +0000] "GET /a?b=c HTTP/2.0" 401 - "-" "a \"b\" [c]""#,
            r#"api.example:443 192.0.2.7 - ada [2027-01-17T13:00:00+01:00] "GET /a?b=c HTTP/1.1" 401 5 "-" "x" "-" 0.1"#,
            r#"{"remote_addr":"192.0.2.7","remote_user":"ada","time_local":"17/Jan/2027:12:00:00 +0000","request":"GET \/a?b=c HTTP\/1.1","status":"401"}"#,
            r#"{"remote_addr":"192.0.2.7","remote_user":"ada","msec":"1800187201.500","request_time":1.5,"request_method":"GET","request_uri":"/a?b=c","uri":"/a","status":401}"#,
            r#"{"time":"2027-01-17T11:59:59.999990Z","address":"192.0.2.7","method":"GET","path":"/a?b=c","status":401,"user":"ada","duration_us":70,"decided_us":10}"#,
        ];
        for text in lines {
            let (address, line) = Parser::default().parse(text).expect(text);
            let read = format!(
                "{address} {:?} {} {} {} {:?}",
                line.more.user.get(),
                line.at,
                line.method,
                line.target,
                line.status
            );
            assert_eq!(
                read, r#"192.0.2.7 Some("ada") 2027-01-17T12:00:00Z GET /a?b=c Some(401)"#,
                "{text}"
            );
        }
    }

    #[test]
    fn a_user_name_cannot_hide_its_line() {
        let text = r#"192.0.2.7 - a [b] [17/Jan/2027:12:00:00 +0000] "GET / HTTP/1.1" 401 5"#;
        assert_eq!(Parser::default().parse(text).unwrap().1.more.user.get(), Some("a [b]"));
    }

    #[test]
    fn a_line_without_an_address_a_time_or_a_request_is_not_read() {
        for text in [
            r#"client.example - - [17/Jan/2027:12:00:00 +0000] "GET / HTTP/1.1" 200 5"#,
            r#"192.0.2.7 - - [31/Feb/2027:12:00:00 +0000] "GET / HTTP/1.1" 200 5"#,
            r#"192.0.2.7 - - [17/Jan/2027:12:00:00 +0000] "GET / HT"#,
            r#"{"remote_addr":"192.0.2.7","time":"2027-01-17T12:00:00Z"}"#,
            r#"{"remote_addr":"192.0.2.7","msec":"NaN","request":"GET /"}"#,
            r#"{"remote_addr":"192.0.2.7","msec":1800187201500,"request":"GET /"}"#,
        ] {
            assert!(Parser::default().parse(text).is_none(), "{text}");
        }
    }
}

#[cfg(test)]
mod fuzz;
