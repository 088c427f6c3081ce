//! Lets the user's own curl reach the private network, through a port on loopback.

use std::{
    io,
    net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream},
    thread,
};

use anyhow::Result;

use crate::stage::Stage;

/// What the filter and the gateway see as the user's address.
const USER: [u8; 4] = [198, 51, 100, 7];

pub(crate) fn start(stage: &Stage) -> Result<SocketAddr> {
    let (listener, client) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, stage.client(USER));
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for user in listener.incoming().flatten() {
            let client = client.clone();
            thread::spawn(move || {
                let gateway = client.socket()?;
                thread::scope(|scope| {
                    scope.spawn(|| pump(&gateway, &user));
                    pump(&user, &gateway);
                });
                anyhow::Ok(())
            });
        }
    });
    Ok(address)
}

fn pump(mut from: &TcpStream, mut to: &TcpStream) {
    let _ended = io::copy(&mut from, &mut to);
    let _ended = to.shutdown(Shutdown::Write);
}
