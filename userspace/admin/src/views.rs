//! Opens what may need root, and later serves it without.

use std::{
    io, net::TcpListener, os::unix::net::UnixListener, path::Path, sync::Arc, time::Duration,
};

use edge_limiter_control::Control;
use rustix::{fs::Mode, process::umask};
use tokio::time::timeout;

use crate::{
    Error,
    access_log::{AccessLog, Writer},
    api, connections, outbound,
    traces::Exporter,
    webhooks::{self, Hook},
};

pub const SOCKET_NAME: &str = "control.sock";
/// How long a stop waits for each reader.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Views {
    control: Arc<Control>,
    socket: UnixListener,
    tcp: Option<TcpListener>,
    access_log: Option<AccessLog>,
    exporter: Option<Exporter>,
    hooks: Vec<Hook>,
}

pub struct Running {
    writer: Option<Writer>,
    exporter: Option<(Exporter, reqwest::Client)>,
}

impl Views {
    /// Replaces a socket that a crash left. That is safe, since `control` holds the state's lock.
    pub fn open(control: Arc<Control>, socket: &Path) -> Result<Self, Error> {
        let config = control.first_config();
        let bind =
            |address| TcpListener::bind(address).map_err(|error| Error::Address(address, error));
        let exporter = config
            .telemetry
            .otlp
            .as_ref()
            .map(|otlp| Exporter::new(otlp, control.gateway().clone()));
        let hooks = config.telemetry.webhooks.iter().map(Hook::new).collect::<Result<_, _>>();
        Ok(Self {
            exporter: exporter.transpose().map_err(|problem| config.locate(problem))?,
            hooks: hooks.map_err(|problem| config.locate(problem))?,
            socket: bind_privately(socket).map_err(Error::Socket)?,
            tcp: config.admin.as_ref().map(|admin| bind(admin.address)).transpose()?,
            access_log: config.telemetry.access_log.as_ref().map(AccessLog::open).transpose()?,
            control,
        })
    }

    /// Works in tasks and threads of its own.
    pub fn serve(self) -> Result<Running, Error> {
        let Self { control, socket, tcp, access_log, exporter, hooks } = self;
        let address = tcp.as_ref().map(TcpListener::local_addr).transpose()?;
        let router = api::router(&control);
        socket.set_nonblocking(true)?;
        tokio::spawn(connections::of_socket(socket.try_into()?, router.clone()));
        if let Some(tcp) = tcp {
            tcp.set_nonblocking(true)?;
            tokio::spawn(connections::of_tcp(tcp.try_into()?, router));
        }
        address.into_iter().for_each(|address| control.set_admin_address(address));
        if !hooks.is_empty() {
            tokio::spawn(webhooks::run(control.clone(), hooks, outbound::client()?));
        }
        let exporter = exporter
            .map(|exporter| outbound::client().map(|client| (exporter, client)))
            .transpose()?;
        if let Some((exporter, client)) = exporter.clone() {
            tokio::spawn(exporter.run(client));
        }
        Ok(Running {
            exporter,
            writer: access_log.map(|log| log.start(control.gateway().clone())).transpose()?,
        })
    }
}

impl Running {
    /// Passes on what the last requests left, as far as its readers take it in time.
    pub async fn finish(self) {
        if let Some(writer) = self.writer {
            let _ = timeout(PATIENCE, writer.finish()).await;
        }
        if let Some((exporter, client)) = self.exporter {
            let _ = timeout(PATIENCE, exporter.export(&client)).await;
        }
    }
}

fn bind_privately(path: &Path) -> io::Result<UnixListener> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let usual = umask(Mode::from_raw_mode(0o177));
    let listener = UnixListener::bind(path);
    umask(usual);
    listener
}
