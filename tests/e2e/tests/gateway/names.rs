//! Endpoints that are DNS names.

use std::{
    net::{Ipv4Addr, UdpSocket},
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use edge_limiter_e2e::{Gateway, Result, Store};
use edge_limiter_testbed::{
    eventually,
    http::{Api, Site},
    net::Namespace,
};

/// Runs a command with the folder's `resolv.conf`, in a mount namespace of its own.
const WITH_RESOLVER: &str = "mount --bind resolv.conf /etc/resolv.conf && exec \"$@\"";

/// Answers each A question with `address` for one second, and stays silent while that is 0.0.0.0.
fn serve_dns(socket: &UdpSocket, address: &Weak<AtomicU32>) {
    let mut packet = [0; 512];
    while let Some(address) = address.upgrade() {
        let Ok((_, asker)) = socket.recv_from(&mut packet) else { continue };
        let name_length = packet[12..].iter().position(|&byte| byte == 0).unwrap_or(0) + 1;
        let question = &packet[12..12 + name_length + 4];
        let (is_a, address) = (question[name_length..][..2] == [0, 1], address.load(SeqCst));
        let header = [packet[0], packet[1], 0x81, 0x80, 0, 1, 0, is_a.into(), 0, 0, 0, 0];
        let record =
            [&[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 1, 0, 4][..], &address.to_be_bytes()].concat();
        if address != 0 {
            let reply = [&header[..], question, if is_a { &record } else { &[] }].concat();
            let _ = socket.send_to(&reply, asker);
        }
    }
}

#[test]
fn a_name_is_followed_as_it_moves_and_serves_while_dns_is_down() -> Result<()> {
    let host = Namespace::new("host")?;
    let [old, new] = [2, 3].map(|last| Ipv4Addr::new(127, 0, 0, last));
    let api_at = |ip| host.enter(|| Api::at(Site { address: (ip, 3000).into(), tls: None }));
    let (old_api, new_api) = (api_at(old)?, api_at(new)?);

    let socket = host.enter(|| UdpSocket::bind("127.0.0.1:53"))?;
    socket.set_read_timeout(Some(Duration::from_millis(100)))?;
    let address = Arc::new(AtomicU32::new(old.to_bits()));
    let served = Arc::downgrade(&address);
    thread::spawn(move || serve_dns(&socket, &served));

    let config = "upstreams: {api: {endpoints: 'http://orders.example.com:3000'}}";
    let gateway = Gateway::prepared(Store::Embedded, config, |setup| {
        (setup.inside(&host).under("unshare --mount sh with-resolver"))
            .file("resolv.conf", "nameserver 127.0.0.1\noptions timeout:1 attempts:1\n")?
            .file("with-resolver", WITH_RESOLVER)
    })?;
    assert_eq!((gateway.client().get("/")?.status, old_api.requests()), (200, 1));

    address.store(new.to_bits(), SeqCst);
    eventually("every request to go to the new address", || {
        let before = new_api.requests();
        for _ in 0..10 {
            assert_eq!(gateway.client().get("/")?.status, 200);
        }
        Ok(new_api.requests() == before + 10)
    })?;

    address.store(0, SeqCst);
    new_api.close_after(1);
    for _ in 0..35 {
        assert_eq!(gateway.client().get("/")?.status, 200);
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}
