//! Stated limits on sizes, connections and slowness, and a normal client in their midst.

use std::{
    io::{Read, Write},
    net::TcpStream,
    thread,
    time::Duration,
};

use edge_limiter_e2e::{Gateway, Result};
use edge_limiter_testbed::{
    eventually,
    http::Stream,
    process::{Signal, Usage},
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::status_of;

fn listening(settings: &str) -> Result<Gateway> {
    Gateway::start(&format!("listeners: [{{address: '127.0.0.1:0', {settings}}}]"))
}

/// Reads until the gateway closes the connection, and fails if it never does.
fn until_closed(mut socket: TcpStream) -> Result<Vec<u8>> {
    let mut received = Vec::new();
    match socket.read_to_end(&mut received) {
        Err(error) if error.kind() != std::io::ErrorKind::ConnectionReset => Err(error.into()),
        _ => Ok(received),
    }
}

/// An HTTP/2 frame.
fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

fn http2_preface() -> Vec<u8> {
    [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frame(4, 0, 0, &[])].concat()
}

#[test]
fn a_head_past_the_limit_gets_431() -> Result<()> {
    let gateway = listening("max_header: 16KiB")?;
    for client in [gateway.client(), gateway.client().http2()] {
        assert_eq!(client.header("cookie", &"x".repeat(15_000)).get("/")?.status, 200);
    }
    let head = format!(
        "GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\nX: {}\r\n\r\n",
        "x".repeat(17_000)
    );
    assert_eq!(status_of(&gateway.client().raw(head)?), 431);
    let large = gateway.client().http2().header("cookie", &"x".repeat(17_000)).get("/");
    assert!(large.is_err() || large?.status == 431);
    assert_eq!(gateway.api.requests(), 2);
    Ok(())
}

/// A connection gives up its buffers between requests, and must lose no byte by it.
#[test]
fn a_connection_that_rests_carries_on_where_it_was() -> Result<()> {
    let gateway = Gateway::start("")?;
    let mut socket = gateway.client().socket()?;
    let long = format!(
        "GET /4 HTTP/1.1\r\nHost: a\r\nX: {}\r\nConnection: close\r\n\r\n",
        "x".repeat(20_000)
    );
    let pieces = [
        "POST /1 HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi",
        "GET /2 HTTP/1.1\r\nHost: a\r\n\r\nGET /3 HT",
        "TP/1.1\r\nHost: a\r\n\r\n",
        &long,
    ];
    for piece in pieces {
        socket.write_all(piece.as_bytes())?;
        thread::sleep(std::time::Duration::from_millis(500));
    }
    let replies = String::from_utf8(until_closed(socket)?)?;
    assert_eq!((replies.matches("HTTP/1.1 200 OK").count(), gateway.api.requests()), (4, 4));
    Ok(())
}

#[test]
fn a_slow_or_idle_client_is_closed() -> Result<()> {
    let gateway = listening("timeout: 500ms, idle_timeout: 1s")?;
    let openings = [
        Vec::new(),
        b"GET / HT".to_vec(),
        b"GET / HTTP/1.1\r\nHost: a\r\n\r\n".to_vec(),
        b"GET / HTTP/1.1\r\nHost: a\r\n\r\nGET / HTTP/1.1\r\nHo".to_vec(),
        b"PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\n12345".to_vec(),
        http2_preface()[..10].to_vec(),
        http2_preface(),
    ];
    let mut sockets = Vec::new();
    for opening in &openings {
        sockets.push(gateway.client().preamble(opening.clone()).socket()?);
    }
    for (socket, opening) in sockets.into_iter().zip(openings) {
        until_closed(socket).map_err(|error| error.context(opening.escape_ascii().to_string()))?;
    }

    // One byte at a time never lets the head's deadline start again.
    let mut dripping = gateway.client().preamble("GET / HTTP/1.1\r\nX: ").socket()?;
    eventually("a dripping client to be closed", || Ok(dripping.write_all(b"x").is_err()))
}

#[test]
fn a_client_that_stops_reading_is_closed_and_frees_its_slot() -> Result<()> {
    let gateway = Gateway::start(
        "
        listeners: [{address: '127.0.0.1:0', timeout: 1s}]
        limits: {slots: {per: ip, concurrency: 1}}",
    )?;
    for client in [gateway.client(), gateway.client().http2()] {
        let mut download = client.call("GET", "/?bytes=1000000000").start()?;
        assert_eq!(download.head()?.status, 200);
        eventually("its slot", || Ok(gateway.client().get("/")?.status == 200))?;
    }
    Ok(())
}

#[test]
fn an_address_past_its_connections_is_refused_and_others_are_not() -> Result<()> {
    let gateway = listening("max_connections_per_address: 5")?;
    let (client, mut open) = (gateway.client(), Vec::new());
    for _ in 0..5 {
        let mut connection = client.connect()?;
        connection.send(client.call("GET", "/"))?.echo()?;
        open.push(connection);
    }
    assert!(!client.get("/").is_ok_and(|reply| reply.status == 200));
    assert_eq!(client.from([127, 0, 0, 2]).get("/")?.status, 200);
    open.pop();
    eventually("room again", || Ok(client.get("/").is_ok_and(|reply| reply.status == 200)))
}

#[test]
fn streams_past_the_limit_wait_their_turn() -> Result<()> {
    let gateway = listening("max_streams: 3")?;
    let client = gateway.client().http2();
    let mut connection = client.connect()?;
    connection.send(client.call("GET", "/"))?;
    let streams: Vec<_> =
        (0..4).map(|_| connection.start(client.call("GET", "/?hold=head"))).collect();
    gateway.api.wait_until_holding(3)?;
    gateway.client().statuses("/", 20)?;
    assert_eq!(gateway.api.held(), 3);
    drop(streams);
    Ok(())
}

#[test]
fn ten_thousand_slow_and_idle_connections_do_not_hold_up_a_normal_client() -> Result<()> {
    let gateway = listening("timeout: 10min, idle_timeout: 10min")?;
    // After the start, so that the gateway has to raise its own.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let openings: [&[u8]; 4] =
        [b"", b"GET / HTTP/1.1\r\nHo", b"GET / HTTP/1.1\r\nHost: a\r\n\r\n", &http2_preface()];
    let mut sockets = Vec::new();
    for index in 0..10_000 {
        sockets.push(gateway.client().preamble(openings[index % 4]).socket()?);
        if index % 100 == 0 {
            assert_eq!(gateway.client().get("/")?.status, 200);
        }
    }
    eventually("all to be accepted", || Ok(Usage::of(gateway.pid())?.descriptors > 10_000))?;
    assert_eq!(gateway.client().statuses("/", 100)?, [200; 100]);
    drop(sockets);
    eventually("all to be closed", || Ok(Usage::of(gateway.pid())?.descriptors < 3000))
}

#[test]
fn a_storm_of_http2_resets_does_not_hold_up_a_normal_client() -> Result<()> {
    let gateway = Gateway::start("")?;
    // GET http://a/ from the static table, and a cancellation straight after.
    let reset = |stream| {
        [
            frame(1, 0x5, stream, &[0x82, 0x86, 0x84, 0x01, 1, b'a']),
            frame(3, 0, stream, &[0, 0, 0, 8]),
        ]
    };
    let storm =
        [http2_preface(), (0..5000).flat_map(|n| reset(2 * n + 1)).flatten().collect()].concat();
    let (client, before) = (gateway.client(), Usage::of(gateway.pid())?.heap);
    let mut normal_requests = 0;
    thread::scope(|scope| {
        let storming = scope.spawn(|| {
            (0..40).try_for_each(|_| {
                let mut socket = client.from([127, 0, 0, 2]).socket()?;
                let _cut_off = socket.write_all(&storm);
                let _cut_off = socket.shutdown(std::net::Shutdown::Write);
                until_closed(socket).map(drop)
            })
        });
        while !storming.is_finished() || normal_requests == 0 {
            assert_eq!(client.get("/")?.status, 200);
            normal_requests += 1;
        }
        storming.join().expect("no panic")
    })?;
    let reached_the_api = gateway.api.requests() - normal_requests;
    assert!(reached_the_api < 20_000, "{reached_the_api} of 200,000 were forwarded");
    assert!(Usage::of(gateway.pid())?.heap < before + (128 << 20));
    Ok(())
}

#[test]
fn past_its_memory_it_sheds_new_requests_and_finishes_the_rest() -> Result<()> {
    let gateway = Gateway::start("max_memory: 1MiB")?;
    gateway.wait_for_log("shedding load")?;
    let mut under_way = Vec::new();
    while gateway.client().get("/")?.status != 503 {
        assert!(under_way.len() < 900, "nothing is shed");
        under_way.push(gateway.client().call("GET", "/?hold=head").start()?);
        eventually("it to be held or shed", || {
            Ok(gateway.api.held() == under_way.len() || under_way.iter().any(Stream::is_answered))
        })?;
        under_way.retain(|call| !call.is_answered());
    }
    gateway.api.release();
    for call in under_way {
        assert_eq!(call.finish()?.status, 200);
    }
    eventually("service again", || Ok(gateway.client().get("/")?.status == 200))
}

#[test]
fn a_stray_byte_after_the_last_request_does_not_cut_its_reply() -> Result<()> {
    let gateway = Gateway::start("")?;
    let request = "GET /?bytes=300000 HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";
    let mut socket = gateway.client().preamble(request).socket()?;
    // By then the gateway has given all of it to the kernel.
    thread::sleep(Duration::from_millis(500));
    socket.write_all(b"\r\n")?;
    assert!(until_closed(socket)?.len() > 300_000);
    Ok(())
}

#[test]
fn a_client_that_reads_slowly_but_steadily_is_not_stalled() -> Result<()> {
    let gateway = listening("timeout: 2s")?;
    let request = "GET /?bytes=20000000 HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";
    let mut socket = gateway.client().preamble(request).socket()?;
    for _ in 0..30 {
        socket.read_exact(&mut [0; 40_000])?;
        thread::sleep(Duration::from_millis(100));
    }
    assert!(until_closed(socket)?.len() > 20_000_000 - 30 * 40_000);
    Ok(())
}

#[test]
fn a_shutdown_waits_for_a_reply_that_an_http2_client_has_no_room_for() -> Result<()> {
    let mut gateway = Gateway::start("routes: {all: {reply: {status: 200, text: all-of-this}}}")?;
    let window_of_one_byte = frame(4, 0, 0, &[0, 4, 0, 0, 0, 1]);
    let get = frame(1, 0x5, 1, &[0x82, 0x86, 0x84, 0x01, 1, b'a']);
    let opening = [http2_preface(), window_of_one_byte, get].concat();
    let mut socket = gateway.client().preamble(opening).socket()?;
    eventually("the request", || Ok(gateway.json("status")?["gateway"]["requests"] == 1))?;
    gateway.signal(Signal::TERM)?;
    // Longer than an idle connection may hold up a shutdown.
    thread::sleep(Duration::from_millis(1500));
    socket.write_all(&frame(8, 0, 1, &[0, 0, 1, 0]))?;
    assert!(String::from_utf8_lossy(&until_closed(socket)?).contains("ll-of-this"));
    assert!(gateway.wait()?.success());
    Ok(())
}
