//! Floods a sample API on a private veth pair, shows who was served, and stays up. Needs root.

mod relay;
mod round;
mod stage;

use std::{
    io,
    path::PathBuf,
    sync::mpsc::{Receiver, channel},
    thread,
};

use anyhow::{Result, ensure};
use clap::Parser;
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};

use crate::stage::Stage;

#[derive(Parser)]
#[command(bin_name = "cargo xtask run")]
struct Options {
    #[arg(long, hide = true)]
    binary: PathBuf,
    /// Emptied at the start, and removed at the end.
    #[arg(long, hide = true)]
    state_dir: PathBuf,
    /// End after the flood, and fail if the polite client lost a request.
    #[arg(long)]
    exit: bool,
}

#[derive(PartialEq)]
enum Wish {
    Again,
    Stop,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let wishes = listen()?;
    let stage = Stage::build(&options.binary, &options.state_dir)?;
    println!(
        "\nedge-limiter is running on a private veth pair. No traffic leaves this machine.\n\n  \
         clients ──▶ XDP ({}) ──▶ gateway ──▶ sample API",
        stage.attach_mode()?
    );
    let mut hints = None;
    loop {
        let outcome = round::play(&stage);
        // Ctrl-C reaches the instance too, so a round that it cuts short has nothing to show.
        if wishes.try_iter().any(|wish| wish == Wish::Stop) {
            return Ok(());
        }
        let outcome = outcome?;
        println!("{outcome}");
        if options.exit {
            ensure!(outcome.polite_client_was_served(), "the polite client lost requests");
            return Ok(());
        }
        if hints.is_none() {
            println!("{}", hints.insert(things_to_try(&stage)?));
        }
        println!("Enter floods again. Ctrl-C stops and removes everything.");
        if wishes.recv()? == Wish::Stop {
            return Ok(());
        }
    }
}

fn things_to_try(stage: &Stage) -> Result<String> {
    let created = stage.instance.json("keys create --org initech")?;
    let (key, address) = (created["key"].as_str().unwrap_or_default(), relay::start(stage)?);
    Ok(format!(
        "It is still running, from {config}. Try, in another terminal:\n\n  \
         curl -i -H 'x-api-key: {key}' http://{address}/orders\n  \
         cargo xtask ctl status --watch\n  \
         cargo xtask ctl list\n  \
         cargo xtask ctl set kernel.udp --rate 20000/s\n  \
         cargo xtask ctl orgs set globex --plan pro\n",
        config = stage.instance.config_path().display(),
    ))
}

fn listen() -> Result<Receiver<Wish>> {
    let (wishes, received) = channel();
    let (mut signals, stop) = (Signals::new([SIGINT, SIGTERM, SIGHUP])?, wishes.clone());
    thread::spawn(move || signals.forever().try_for_each(|_| stop.send(Wish::Stop)));
    let lines = || io::stdin().lines().map_while(Result::ok);
    thread::spawn(move || lines().try_for_each(|_| wishes.send(Wish::Again)));
    Ok(received)
}
