//! iperf3 through the filter, against a program that passes everything.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use anyhow::{Context, Result};
use edge_limiter_testbed::net::{Network, SERVER, SERVER_DEVICE};

use crate::{filter::Filter, interleaved, yardsticks::Yardsticks};

/// Many short runs: a machine's speed drifts by more than the difference that is being measured.
const ROUNDS: usize = 25;

pub(crate) fn run() -> Result<()> {
    println!("\nGbit/s received, default settings, no flood");
    println!("{:<22}{:>14}{:>14}{:>8}", "", "edge-limiter", "pass all", "ratio");
    // Made once: the kernel would free the last run's in the background, during the next.
    let (network, filter, mut yardsticks) = (Network::new()?, Filter::load()?, Yardsticks::load()?);
    for (name, options) in [
        ("TCP to the host", &["--bytes", "200M"][..]),
        ("TCP from the host", &["--bytes", "600M", "--reverse"]),
        ("UDP at 1 Gbit/s", &["--bytes", "30M", "--udp", "--bitrate", "1G", "--window", "200K"]),
    ] {
        let [ours, plain] = interleaved(ROUNDS, [true, false], |is_filtered| {
            if is_filtered {
                let attachments = filter.protect(&network)?;
                let rate = measure(&network, options);
                attachments.detach()?;
                return rate;
            }
            let _link = yardsticks.attach("pass_all", &network.server, SERVER_DEVICE)?;
            measure(&network, options)
        })?;
        println!("{name:<22}{ours:>14.2}{plain:>14.2}{:>8.2}", ours / plain);
    }
    Ok(())
}

fn measure(network: &Network, options: &[&str]) -> Result<f64> {
    let mut server = network.server.command("iperf3");
    let mut server =
        server.args(["--server", "--one-off", "--forceflush"]).stdout(Stdio::piped()).spawn()?;
    let mut output = BufReader::new(server.stdout.take().context("no output")?).lines();
    output.find(|line| line.as_ref().is_ok_and(|line| line.contains("listening")));

    let address = SERVER.to_string();
    // Both ends share a CPU. All of the filter's work then lowers the rate, and the rate does not
    // depend on how far apart two CPUs happen to be.
    let arguments = [&["--client", &address, "--affinity", "0,0", "--json"], options].concat();
    let report = network.client.run("iperf3", &arguments);
    server.kill()?;
    server.wait()?;
    let report: serde_json::Value = serde_json::from_str(&report?)?;
    let received = report["end"]["sum_received"]["bits_per_second"].as_f64();
    Ok(received.context("iperf3 reported no rate")? / 1e9)
}
