//! JA3 and JA4, against what tshark reads in the same ClientHello.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    process::Command,
    sync::mpsc::{Receiver, Sender, channel},
    thread,
    time::Duration,
};

use edge_limiter_e2e::{Gateway, Result, output};
use edge_limiter_testbed::http::Client;
use sha2::{Digest, Sha256};

use crate::{
    cors::chromium,
    tls::{LISTENER, secured},
};

/// A second request with the same fingerprints is refused with a message that names them.
const LIMITS: &str =
    "limits: {both: {per: [ja3, ja4], rate: 1/day}, wide: {per: ip, rate: 100/day}}";
const LOG: &str = "telemetry: {access_log: stdout}";
const ASKS_AGAIN: &str = "<body><script>
const request = new XMLHttpRequest();
request.open('GET', '/', false);
request.send();
document.body.innerText = request.response;
</script>";

/// Passes a few connections on, and reports each one's first record.
fn relay(to: SocketAddr) -> Result<(u16, Receiver<Vec<u8>>)> {
    let (listener, (hellos, received)) = (TcpListener::bind("127.0.0.1:0")?, channel());
    let port = listener.local_addr()?.port();
    thread::spawn(move || {
        for client in listener.incoming().take(20).flatten() {
            let hellos = hellos.clone();
            thread::spawn(move || pass_on(client, to, &hellos));
        }
    });
    Ok((port, received))
}

/// The ClientHello goes as two records in several segments.
fn pass_on(mut client: TcpStream, to: SocketAddr, hellos: &Sender<Vec<u8>>) -> Result<()> {
    let mut header = [0; 5];
    client.read_exact(&mut header)?;
    let mut hello = vec![0; u16::from_be_bytes([header[3], header[4]]).into()];
    client.read_exact(&mut hello)?;
    hellos.send([&header[..], &hello].concat())?;

    let mut server = Client::new(to).socket()?;
    let records = [&hello[..50], &hello[50..]]
        .map(|part| [&header[..3], &(part.len() as u16).to_be_bytes(), part].concat());
    for segment in records.iter().flat_map(|record| [&record[..2], &record[2..20], &record[20..]]) {
        server.write_all(segment)?;
        thread::sleep(Duration::from_millis(5));
    }
    let (mut from_server, mut to_client) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || io::copy(&mut from_server, &mut to_client));
    let _closed = io::copy(&mut client, &mut server);
    Ok(server.shutdown(Shutdown::Both)?)
}

/// tshark's JA3, and the JA4 of the fields that it finds: before 4.2 it has no JA4 of its own.
fn fingerprints(gateway: &Gateway, hello: &[u8]) -> Result<[String; 2]> {
    let dump: String = hello.iter().map(|byte| format!(" {byte:02x}")).collect();
    gateway.write("hello.txt", format!("000000{dump}\n"))?;
    let folder = gateway.path("");
    output(Command::new("text2pcap").current_dir(&folder).args([
        "-T",
        "4711,443",
        "hello.txt",
        "hello.pcap",
    ]))?;
    let fields = "ja3 extensions.supported_version extensions_server_name extensions_alpn_str \
                  ciphersuite extension.type sig_hash_alg";
    let fields = fields.split_whitespace().map(|field| format!("-etls.handshake.{field}"));
    let printed = output(
        Command::new("tshark")
            .current_dir(&folder)
            .args(["-n", "-r", "hello.pcap", "-Tfields"])
            .args(fields),
    )?;
    let [ja3, versions, name, alpn, ciphers, extensions, signatures] =
        printed.trim_end_matches('\n').split('\t').collect::<Vec<_>>()[..]
    else {
        anyhow::bail!("tshark printed {printed}");
    };

    let (mut ciphers, mut extensions) = (codes(ciphers), codes(extensions));
    let summary = format!(
        "t{}{}{:02}{:02}{}",
        if versions.contains("0x0304") { 13 } else { 12 },
        if name.is_empty() { 'i' } else { 'd' },
        ciphers.len(),
        extensions.len(),
        match alpn.split(',').next() {
            Some("h2") => "h2",
            Some("http/1.1") => "h1",
            _ => "00",
        },
    );
    extensions.retain(|code| code != "0000" && code != "0010");
    ciphers.sort();
    extensions.sort();
    let rest = format!("{}_{}", extensions.join(","), codes(signatures).join(","));
    Ok([
        ja3.to_owned(),
        format!("{summary}_{}_{}", short_hash(&ciphers.join(",")), short_hash(&rest)),
    ])
}

/// In hexadecimal, without the GREASE values of RFC 8701.
fn codes(list: &str) -> Vec<String> {
    let numbers = list.split(',').filter_map(|number| match number.strip_prefix("0x") {
        Some(digits) => u16::from_str_radix(digits, 16).ok(),
        None => number.parse().ok(),
    });
    let is_grease = |code: u16| code & 0x0f0f == 0x0a0a && code >> 8 == code & 0xff;
    numbers.filter(|&code| !is_grease(code)).map(|code| format!("{code:04x}")).collect()
}

fn short_hash(text: &str) -> String {
    Sha256::digest(text)[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn fingerprints_match_tsharks_for_curl_chromium_and_rustls() -> Result<()> {
    let (gateway, authority) = secured(&format!("{LISTENER}\n{LIMITS}\n{LOG}"))?;
    let (port, hellos) = relay(gateway.address())?;
    let check = |client: &str, refusal: String| {
        let expected: Vec<_> =
            hellos.try_iter().map(|hello| fingerprints(&gateway, &hello)).collect::<Result<_>>()?;
        let named = |print: &String| print.len() >= 32 && refusal.contains(print);
        let found = expected.iter().find(|both| both.iter().all(named));
        let Some([ja3, ja4]) = found else { panic!("{client}: {expected:?} {refusal}") };
        gateway.wait_for_log(&format!(r#""ja3":"{ja3}","ja4":"{ja4}""#))
    };

    for options in ["--http2 localhost", "--http1.1 127.0.0.1", "--no-alpn --tls-max 1.2 localhost"]
    {
        let (options, host) = options.rsplit_once(' ').unwrap_or_default();
        let url = format!("https://{host}:{port}/");
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--insecure", "--noproxy", "*", &url, &url])
            .args(options.split(' '));
        check(options, output(&mut curl)?)?;
    }

    let client =
        Client::new(([127, 0, 0, 1], port).into()).tls(authority.client_config(None)?, "localhost");
    let mut connection = client.connect()?;
    connection.send(client.call("GET", "/"))?;
    check("rustls", connection.send(client.call("GET", "/"))?.body)?;

    let page: String = form_urlencoded::byte_serialize(ASKS_AGAIN.as_bytes()).collect();
    let url = format!("https://localhost:{port}/?header=content-type:text/html&part={page}");
    check("Chromium", chromium(&gateway, &url)?)
}
