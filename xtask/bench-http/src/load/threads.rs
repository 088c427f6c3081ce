//! Load that the usual tools cannot make, from a thread for each connection.

use std::{
    io::{Read, Write},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};

use super::Tally;
use crate::bench::REPLY;

#[derive(Clone, Copy)]
pub(crate) enum Pace {
    /// Each thread's next request follows its last reply.
    Flat,
    /// This many a second in all. Latency counts from when a request was due, so a stall shows.
    Fixed(f64),
}

/// Gives each of `clients` a thread that calls `step` on it.
pub(crate) fn from_threads<C: Send>(
    clients: Vec<C>,
    pace: Pace,
    length: Duration,
    step: impl Fn(&mut C) -> Result<()> + Sync,
) -> Result<Tally> {
    let (start, threads) = (Instant::now(), clients.len());
    let run = |index: usize, mut client: C| {
        let mut latencies = Vec::new();
        loop {
            let due = match pace {
                Pace::Flat => start.elapsed(),
                Pace::Fixed(rate) => {
                    Duration::from_secs_f64((latencies.len() * threads + index) as f64 / rate)
                }
            };
            if due.max(start.elapsed()) >= length {
                return anyhow::Ok(latencies);
            }
            thread::sleep(due.saturating_sub(start.elapsed()));
            step(&mut client)?;
            latencies.push(start.elapsed() - due);
        }
    };
    let latencies: Vec<_> = thread::scope(|scope| {
        let run = &run;
        let spawn = |(index, client)| scope.spawn(move || run(index, client));
        let running: Vec<_> = clients.into_iter().enumerate().map(spawn).collect();
        running
            .into_iter()
            .map(|thread| thread.join().map_err(|_| anyhow!("a panic"))?)
            .collect::<Result<_>>()
    })?;
    Tally::of(latencies.concat(), start.elapsed())
}

/// A GET with these header lines.
pub(crate) fn request(headers: &[String]) -> String {
    let headers: String = headers.iter().flat_map(|line| [line, "\r\n"]).collect();
    format!("GET /orders/1042 HTTP/1.1\r\nHost: api.example.com\r\n{headers}\r\n")
}

/// Sends a request, and reads the upstream's usual reply.
pub(crate) fn exchange(stream: &mut (impl Read + Write), request: &str) -> Result<()> {
    stream.write_all(request.as_bytes())?;
    let (mut reply, mut length) = ([0; 2048], 0);
    while !reply[..length].ends_with(REPLY.as_bytes()) {
        let read = stream.read(&mut reply[length..])?;
        length += read;
        let is_served = read > 0 && reply.starts_with(b"HTTP/1.1 200");
        ensure!(is_served, "it answered {}", reply[..length].escape_ascii());
    }
    Ok(())
}
