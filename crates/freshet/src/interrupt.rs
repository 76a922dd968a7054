//! Ctrl-C, SIGTERM, and the closing of the terminal. The first asks for an orderly stop, and a second ends the process at once.

use std::io::{IsTerminal, stderr, stdin, stdout};

use freshet_data::{Error, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

pub struct Interrupt {
    /// While this is true, a signal ends the process.
    requested: watch::Sender<bool>,
}

impl Interrupt {
    pub fn listen() -> Result<Self> {
        let listen = |kind| signal(kind).map_err(|error| Error::failed(format!("cannot listen for signals: {error}")));
        let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
        // `nohup` leaves none of these on the terminal, and listening would undo it.
        let has_terminal = stdin().is_terminal() || stdout().is_terminal() || stderr().is_terminal();
        let mut hangup = has_terminal.then(|| listen(SignalKind::hangup())).transpose()?;
        let requested = watch::Sender::new(false);
        let request = requested.clone();
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                    // Both the kernel and the shell send it.
                    Some(()) = async { hangup.as_mut()?.recv().await } => hangup = None,
                }
                if request.send_replace(true) {
                    std::process::exit(130);
                }
            }
        });
        Ok(Self { requested })
    }

    /// Forgets earlier signals. When there is nothing to stop, the next one ends the process.
    pub fn set_stoppable(&self, stoppable: bool) {
        self.requested.send_replace(!stoppable);
    }

    pub fn is_requested(&self) -> bool {
        *self.requested.borrow()
    }

    pub async fn requested(&self) {
        // `self` holds the sender, so the wait cannot fail.
        let _ = self.requested.subscribe().wait_for(|requested| *requested).await;
    }
}
