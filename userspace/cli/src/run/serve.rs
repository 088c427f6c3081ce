//! The life of an instance from `ready` to its last request.

use std::{io::Write, num::NonZeroUsize, sync::Arc, time::Duration};

use anyhow::Result;
use edge_limiter_admin::Views;
use edge_limiter_control::{
    Actor, Command, Control,
    commands::{Reload, Report, Status},
    with_causes,
};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use crate::show::plain;

const DRAIN_DEADLINE: Duration = Duration::from_secs(30);

pub(super) fn serve(
    control: &Arc<Control>,
    views: Views,
    workers: NonZeroUsize,
    was_ready: &mut bool,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .thread_name("control")
        .enable_all()
        .build()?;
    let served = runtime.block_on(async {
        let [mut interrupt, mut terminate] =
            [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?];
        let mut hangup = signal(SignalKind::hangup())?;
        let mut stop =
            async || tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () };

        control.maintain().await?;
        let workers = control.gateway().start(workers)?;
        let views = views.serve()?;
        announce(control, &Status {}.run(control).await?);
        *was_ready = true;
        loop {
            tokio::select! {
                () = stop() => break,
                _ = hangup.recv() => reload(control).await,
            }
        }

        notify(NotifyState::Stopping);
        tracing::info!("stopping once requests have ended; a second signal stops at once");
        tokio::select! {
            _ = tokio::task::spawn_blocking(move || workers.drain(DRAIN_DEADLINE)) => (),
            () = stop() => (),
        }
        views.finish().await;
        Ok(control.finish().await?)
    });
    runtime.shutdown_background();
    served
}

fn announce(control: &Control, report: &Report) {
    // Past the queue, so that these lines come before `ready`.
    let _log = super::log::directly(false);
    report.config.iter().for_each(|file| tracing::info!("configuration: {}", file.display()));
    report.admin.iter().for_each(|url| tracing::info!("admin API: {url}"));
    report.warnings.iter().for_each(|warning| tracing::warn!("{}", plain(warning)));
    if !report.changes.is_empty() {
        tracing::info!("saved changes differ from the file; `edge-limiter status` lists them");
    }
    if control.adopted() {
        tracing::info!("adopted the filter that was left attached, with its state");
    }
    let interfaces = report.kernel.iter().flat_map(|kernel| &kernel.interfaces);
    interfaces.clone().for_each(|interface| tracing::info!("{interface}"));
    let places = report.listeners.iter().chain(interfaces.map(|interface| &interface.name));
    // A closed standard output is no reason to stop serving.
    let _ = writeln!(
        std::io::stdout(),
        "ready: {}",
        places.map(String::as_str).collect::<Vec<_>>().join(" ")
    );
    notify(NotifyState::Ready);
}

async fn reload(control: &Control) {
    match control.execute(Reload {}, Actor { via: "SIGHUP".into(), name: None }).await {
        Ok(done) => done.notes.iter().for_each(|note| tracing::warn!("{}", plain(note))),
        Err(error) => tracing::error!(
            "cannot reload, so nothing has changed: {}",
            plain(&with_causes(&error))
        ),
    }
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot reach the service manager: {error}");
    }
}
