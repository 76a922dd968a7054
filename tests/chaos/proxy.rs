//! A TCP proxy on loopback that can break its connections, be slow, or go silent as a cut cable does.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::thread;
use std::time::Duration;

pub struct Proxy {
    pub address: String,
    link: Arc<Link>,
}

#[derive(Default)]
struct Link {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    silent: bool,
    delay: Duration,
    closed: bool,
    sockets: Vec<Weak<TcpStream>>,
}

impl Proxy {
    pub fn to(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), link: Arc::default() };
        let (link, target) = (proxy.link.clone(), target.to_owned());
        thread::spawn(move || {
            for caller in listener.incoming().flatten().take_while(|_| !link.state.lock().unwrap().closed) {
                if let Ok(callee) = TcpStream::connect(&target) {
                    link.join(Arc::new(caller), Arc::new(callee));
                }
            }
        });
        proxy
    }

    /// Closes every open connection. New ones work.
    pub fn reset(&self) {
        for socket in self.link.state.lock().unwrap().sockets.drain(..).filter_map(|socket| socket.upgrade()) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Each piece that is read, either way, waits this long.
    pub fn set_delay(&self, delay: Duration) {
        self.link.state.lock().unwrap().delay = delay;
    }

    /// While silent, nothing passes. What was sent meanwhile arrives afterwards, however stale it is by then.
    pub fn set_silent(&self, silent: bool) {
        self.link.state.lock().unwrap().silent = silent;
        self.link.changed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.link.state.lock().unwrap().closed = true;
        self.reset();
        self.set_silent(false);
        // Wakes the accepting thread, so that it sees the end.
        let _ = TcpStream::connect(&self.address);
    }
}

impl Link {
    fn join(self: &Arc<Self>, caller: Arc<TcpStream>, callee: Arc<TcpStream>) {
        for (from, to) in [(caller.clone(), callee.clone()), (callee, caller)] {
            let _ = to.set_nodelay(true);
            self.state.lock().unwrap().sockets.push(Arc::downgrade(&from));
            let link = self.clone();
            thread::spawn(move || link.pump(&from, &to));
        }
    }

    fn pump(&self, mut from: &TcpStream, mut to: &TcpStream) {
        let mut buffer = [0; 16 * 1024];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            let delay = self.changed.wait_while(self.state.lock().unwrap(), |state| state.silent).unwrap().delay;
            thread::sleep(delay);
            if length == 0 || to.write_all(&buffer[..length]).is_err() {
                let _ = to.shutdown(Shutdown::Both);
                return;
            }
        }
    }
}
