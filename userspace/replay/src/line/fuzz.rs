//! Lines written from known requests, as each server would write them.

use edge_limiter_fuzz::*;
use jiff::{Timestamp, tz::Offset};
use serde_json::json;

use super::*;

/// The address, user, time, target, status and `X-Forwarded-For`.
type Facts = (IpAddr, String, Moment, String, u16, String);

fn line() -> impl Strategy<Value = (String, Facts)> {
    // A client chooses its user name, path and agent, and servers escape only quotes in them.
    let chosen = (r"[a-c][a-c \[\]]{0,6}", r"/[a-c?=\[\]{]{0,8}", r#"([a-c \[\]]|\\"|\\\\){0,8}"#);
    let parts = (address(), 0..4_000_000_000_i64, -12..=14_i8, chosen, 100..600_u16, 0..3);
    parts.prop_map(|(address, second, hours, (user, target, agent), status, format)| {
        let time = Timestamp::from_second(second).unwrap();
        let clock = Offset::constant(hours).to_datetime(time).strftime("%d/%b/%Y:%H:%M:%S");
        let (local, hops) = (format!("{clock} {hours:+03}00"), "192.0.2.1, 192.0.2.2");
        let request = format!("GET {target} HTTP/1.1");
        let common = format!(
            r#"{address} - {user} [{local}] "{request}" {status} 5 "-" "{agent}" "{hops}""#
        );
        let text = match format {
            0 => common,
            1 => format!("api.example:443 {common}"),
            _ => json!({
                "remote_addr": address, "remote_user": user, "time_local": local,
                "request": request, "status": status, "request_time": "0.000",
                "http_user_agent": agent, "http_x_forwarded_for": hops,
            })
            .to_string(),
        };
        (text, (address, user, time.into(), target, status, hops.to_owned()))
    })
}

fn facts(parser: &mut Parser, text: &str) -> Option<Facts> {
    let (address, line) = parser.parse(text)?;
    let [user, hops] = [&line.more.user, &line.more.forwarded_for].map(Text::get);
    Some((address, user?.into(), line.at, line.target.to_string(), line.status?, hops?.into()))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_line_gives_its_request_whatever_came_before(
        earlier in damaged_text(line().prop_map(|(text, _)| text)),
        (text, expected) in line(),
    ) {
        let mut parser = Parser::default();
        parser.parse(&earlier);
        prop_assert_eq!(facts(&mut parser, &text), Some(expected), "{}", text);
    }

    #[test]
    fn a_time_is_one_that_a_clock_could_show(
        time in r"-?[0-9]{1,22}(\.[0-9]{3})?(e[0-9]{1,3})?|NaN|inf",
        lasted in r"-?[0-9]{1,22}(\.[0-9]{3})?|NaN|inf",
    ) {
        let text = json!({"address": "::1", "request": "GET /", "msec": time, "request_time": lasted});
        if let Some((_, line)) = Parser::default().parse(&text.to_string()) {
            let end = line.at + line.lasted;
            prop_assert!(end <= Timestamp::MAX.into() && line.lasted <= Micros::MAX, "{}", text);
        }
    }
}
