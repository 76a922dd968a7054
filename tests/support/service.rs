//! A small web server that keeps its requests, and answers them one at a time.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::Instant;

#[derive(Clone, Debug)]
pub struct Request {
    /// The method and the target.
    pub line: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
    pub time: Instant,
}

pub struct Service {
    pub url: String,
    pub requests: Arc<Mutex<Vec<Request>>>,
}

impl Service {
    /// `answer` sees all requests so far, and gives the last one a status, with any further lines of headers, and a body.
    pub fn new(answer: impl Fn(&[Request]) -> (String, String) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let service = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = service.requests.clone();
        std::thread::spawn(move || {
            let mut unanswered = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let mut reader = BufReader::new(&stream);
                let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                let Some(line) = lines.next().map(|line| line.replace(" HTTP/1.1", "")) else { continue };
                let header = |line: String| line.split_once(": ").map(|(name, value)| (name.into(), value.into()));
                let headers: BTreeMap<String, String> = lines.filter_map(header).collect();
                let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
                let body = std::io::read_to_string(reader.take(length)).unwrap_or_default();
                let mut requests = requests.lock().unwrap();
                requests.push(Request { line, headers, body, time: Instant::now() });
                match answer(&requests) {
                    (status, _) if status.is_empty() => unanswered.push(stream),
                    (status, body) => {
                        let length = body.len();
                        drop(write!(
                            stream,
                            "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
                        ));
                    }
                }
            }
        });
        service
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// A table named `service`.
    pub fn table(&self, columns: &str, path: &str, options: &str) -> String {
        let url = &self.url;
        format!(
            "CREATE TABLE service ({columns}) WITH ('connector' = 'http', 'url' = '{url}{path}', 'format' = 'json' {options});"
        )
    }
}

pub fn ok(body: impl ToString) -> (String, String) {
    ("200 OK".into(), body.to_string())
}

pub fn status(status: &str) -> (String, String) {
    (status.into(), String::new())
}

pub fn last(requests: &[Request]) -> &Request {
    &requests[requests.len() - 1]
}
