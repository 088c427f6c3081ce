//! Two floods and three clients at once, and what became of each.

use std::{
    fmt,
    net::IpAddr,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use edge_limiter_limits::text::grouped;
use edge_limiter_testbed::{
    http::{Client, Reply, Stream},
    net::{Flood, FloodKind, source},
    within,
};
use serde_json::Value;

use crate::stage::Stage;

const LENGTH: Duration = Duration::from_secs(6);
const FORGED_SOURCES: u32 = 50_000;
const SCRIPT: [u8; 4] = [203, 0, 113, 66];

pub(crate) struct Outcome {
    udp: Packets,
    syn: Packets,
    polite: Requests,
    eager: Requests,
    script: Requests,
    script_is_banned: bool,
}

struct Packets {
    sent: u64,
    stopped: u64,
}

#[derive(Default)]
struct Requests {
    served: u64,
    refused: u64,
    unanswered: u64,
    last_refusal: Option<Reply>,
}

pub(crate) fn play(stage: &Stage) -> Result<Outcome> {
    println!(
        "\nFlooding it for {} seconds while three clients call the API...\n",
        LENGTH.as_secs()
    );
    let flood = |kind, sources: Vec<IpAddr>, packets_per_second| {
        Flood { kind, sources, packets_per_second, duration: LENGTH }.start(&stage.network)
    };
    let before = stage.instance.json("status")?;
    let udp = flood(FloodKind::Udp(5000), vec![[203, 0, 113, 9].into()], 100_000)?;
    let port = stage.instance.address().port();
    let syn = flood(FloodKind::Syn(port), (0..FORGED_SOURCES).map(source).collect(), 50_000)?;

    let signed_in = |last, user, org, plan| {
        stage.client([198, 51, 100, last]).bearer(&stage.token(user, org, plan))
    };
    let clients = [
        (signed_in(1, "ada", "acme", "pro"), 100, 5000),
        (signed_in(2, "bob", "globex", "free"), 100, 5000),
        (stage.client(SCRIPT).bearer("a-guessed-token"), 1, 200),
    ];
    let [polite, eager, script] = clients
        .map(|(client, pause, patience)| {
            let [pause, patience] = [pause, patience].map(Duration::from_millis);
            thread::spawn(move || call(&client, pause, patience))
        })
        .map(|caller| caller.join().map_err(|_| anyhow!("a client panicked")));
    let (udp, syn) = (udp.wait()?, syn.wait()?);

    let after = stage.instance.json("status")?;
    let stopped = |class| stopped(&after, class) - stopped(&before, class);
    let bans = stage.instance.json("list")?["banned"].take();
    let script_address = IpAddr::from(SCRIPT).to_string();
    Ok(Outcome {
        udp: Packets { sent: udp.packets, stopped: stopped("udp") },
        syn: Packets { sent: syn.packets, stopped: stopped("syn") },
        polite: polite?,
        eager: eager?,
        script: script?,
        script_is_banned: rows(&bans).any(|ban| ban["source"] == *script_address),
    })
}

/// Each request makes a new connection, so each has to get through the SYN flood.
fn call(client: &Client, pause: Duration, patience: Duration) -> Requests {
    let (start, client, mut requests) =
        (Instant::now(), client.connect_timeout(patience), Requests::default());
    let answer = |call: Stream| {
        within(patience, "a reply", || Ok(call.is_answered())).and_then(|()| call.finish())
    };
    while start.elapsed() < LENGTH {
        match client.call("GET", "/orders").start().and_then(answer) {
            Ok(reply) if reply.status == 200 => requests.served += 1,
            Ok(reply) => {
                requests.refused += 1;
                requests.last_refusal = Some(reply);
            }
            Err(_) => requests.unanswered += 1,
        }
        thread::sleep(pause);
    }
    requests
}

/// The floods' packets of a class that never reached the network stack.
fn stopped(status: &Value, class: &str) -> u64 {
    let by_escalation = |count: &Value| count["reason"] == "banned" || count["reason"] == "slowed";
    rows(&status["kernel"]["counts"])
        .filter(|count| {
            count["class"] == class && count["outcome"] != "passed" && !by_escalation(count)
        })
        .filter_map(|count| count["packets"].as_u64())
        .sum()
}

fn rows(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Outcome {
    pub(crate) fn polite_client_was_served(&self) -> bool {
        self.polite.served > 0 && self.polite.refused + self.polite.unanswered == 0
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let forged = format!("SYN flood, {} forged sources", grouped(FORGED_SOURCES.into()));
        let ban = if self.script_is_banned { ": banned in XDP" } else { "" };
        for (who, fate) in [
            ("UDP flood, one source", self.udp.to_string()),
            (&forged, self.syn.to_string()),
            ("A script that guesses tokens", format!("{}{ban}", self.script)),
            ("Bob at globex, who calls often", self.eager.to_string()),
            ("Ada at acme, within her plan", self.polite.to_string()),
        ] {
            writeln!(f, "  {who:<33}{fate}")?;
        }
        let Some(refusal) = &self.eager.last_refusal else { return Ok(()) };
        let wait = refusal.header("retry-after").unwrap_or("none");
        writeln!(
            f,
            "\nBob was told why, with status {} and Retry-After: {wait}\n",
            refusal.status
        )?;
        writeln!(f, "  {}", refusal.error("message"))
    }
}

impl fmt::Display for Packets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>7} packets   {} stopped in XDP", grouped(self.sent), grouped(self.stopped))
    }
}

impl fmt::Display for Requests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fates =
            [(self.served, "served"), (self.refused, "refused"), (self.unanswered, "unanswered")];
        let sent = fates.iter().map(|&(count, _)| count).sum();
        let fates: Vec<_> = (fates.into_iter().filter(|&(count, _)| count > 0))
            .map(|(count, fate)| format!("{} {fate}", grouped(count)))
            .collect();
        write!(f, "{:>7} requests  {}", grouped(sent), fates.join(", "))
    }
}
