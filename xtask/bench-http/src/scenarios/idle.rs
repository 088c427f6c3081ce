//! The memory that an idle connection holds.

use std::{any::Any, sync::Arc, thread, time::Duration};

use anyhow::Result;
use edge_limiter_testbed::http::Client;
use rustls::{ClientConnection, StreamOwned};

use super::protocols::tls_client;
use crate::{
    bench::Bench,
    load::{exchange, request},
    peers::{Contender, Door},
    report::print_table,
};

const CONNECTIONS: usize = 5000;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (config, request) = (tls_client(bench)?, request(&[]));
    let mut rows: Vec<[String; 4]> = Vec::new();
    for (column, (tls, http2)) in
        [(false, false), (true, false), (true, true)].into_iter().enumerate()
    {
        let open = |contender: &Contender| -> Result<Box<dyn Any>> {
            let client = Client::new(contender.address);
            if http2 {
                let client = client.tls((*config).clone(), "127.0.0.1").http2();
                let mut connection = client.connect()?;
                return connection.send(client.call("GET", "/")).map(|_| Box::new(connection) as _);
            }
            let mut socket = client.socket()?;
            if !tls {
                return exchange(&mut socket, &request).map(|()| Box::new(socket) as _);
            }
            let session =
                ClientConnection::new(Arc::clone(&config), contender.address.ip().into())?;
            let mut stream = StreamOwned::new(session, socket);
            exchange(&mut stream, &request).map(|()| Box::new(stream) as _)
        };
        let contenders = bench.plain_proxies(Door { tls, http2, ..bench.door() })?;
        for (index, contender) in bench.chosen(&contenders).into_iter().enumerate() {
            let _first = open(contender)?;
            let before = contender.usage()?.memory;
            let _idle: Vec<_> = (0..CONNECTIONS).map(|_| open(contender)).collect::<Result<_>>()?;
            thread::sleep(Duration::from_secs(2));
            let each = contender.usage()?.memory.saturating_sub(before) as f64 / CONNECTIONS as f64;
            if column == 0 {
                rows.push(Default::default());
                rows[index][0].clone_from(&contender.name);
            }
            rows[index][column + 1] = format!("{:.1}", each / 1e3);
        }
    }
    let title = "KB that each of 5,000 connections holds after one request";
    print_table(title, ["", "HTTP/1.1", "With TLS", "HTTP/2 with TLS"], rows);
    Ok(())
}
