//! Just enough of an HTTP server, on loopback: a thread and one request for each connection.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use crate::harness::{PATIENCE, Value};

pub struct Request {
    pub method: String,
    pub path: String,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    pub socket: TcpStream,
}

impl Request {
    fn read(socket: TcpStream) -> Option<Self> {
        socket.set_read_timeout(Some(PATIENCE)).ok()?;
        let mut reader = BufReader::new(socket.try_clone().ok()?);
        let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let mut words = head.first()?.split(' ').map(str::to_owned);
        let fields = head.iter().filter_map(|line| line.split_once(": "));
        let headers = fields.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
        let mut request = Self { method: words.next()?, path: words.next()?, headers, body: Vec::new(), socket };
        request.body = vec![0; request.header("content-length").parse().unwrap_or(0)];
        reader.read_exact(&mut request.body).ok().map(|()| request)
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.iter().find(|(found, _)| found == name).map_or("", |(_, value)| value)
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn answer(self, status: u16, body: &Value) {
        self.send(&format!("Status: {status}\r\ncontent-type: application/json"), body.to_string().as_bytes());
    }

    /// `head` is as a CGI program gives it. The client may be gone.
    pub fn send(mut self, head: &str, body: &[u8]) {
        let status = head.strip_prefix("Status: ").map_or("200", |rest| &rest[..3]);
        let head =
            format!("HTTP/1.1 {status} X\r\n{head}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", body.len());
        let _ = self.socket.write_all(&[head.as_bytes(), body].concat());
    }

    /// Answers as a git server with the repositories below `root`.
    pub fn serve_git(self, root: &Path) {
        let (path, query) = self.path.split_once('?').unwrap_or((&self.path, ""));
        let mut git = Command::new("git");
        git.arg("http-backend").env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        git.envs([
            ("PATH_INFO", path),
            ("QUERY_STRING", query),
            ("REQUEST_METHOD", &self.method),
            ("REMOTE_USER", "bot"),
        ]);
        git.envs([("CONTENT_TYPE", self.header("content-type")), ("GIT_PROTOCOL", self.header("git-protocol"))]);
        git.env("GIT_PROJECT_ROOT", root).env("GIT_HTTP_EXPORT_ALL", "1").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut git = git.spawn().unwrap();
        git.stdin.take().unwrap().write_all(&self.body).unwrap();
        let output = git.wait_with_output().unwrap().stdout;
        let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap();
        self.send(&String::from_utf8_lossy(&output[..end]), &output[end + 4..]);
    }

    /// Passes the request to `/mcp` on another loopback port, and the answer back.
    pub fn forward(mut self, port: u16) {
        let kept = self.headers.iter().filter(|(name, _)| !["host", "connection"].contains(&name.as_str()));
        let headers: String = kept.map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head =
            format!("{} /mcp HTTP/1.1\r\nhost: 127.0.0.1:{port}\r\nconnection: close\r\n{headers}\r\n", self.method);
        let Ok(mut server) = TcpStream::connect(("127.0.0.1", port)) else { return };
        let sent =
            server.set_read_timeout(Some(PATIENCE)).and(server.write_all(&[head.as_bytes(), &self.body].concat()));
        let _ = sent.and_then(|()| std::io::copy(&mut server, &mut self.socket));
    }
}

pub struct Server {
    pub url: String,
    closed: Arc<AtomicBool>,
}

impl Server {
    pub fn start(handle: impl Fn(Request) + Clone + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("listen on loopback");
        let (url, closed) = (format!("http://{}", listener.local_addr().unwrap()), Arc::<AtomicBool>::default());
        let stop = closed.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !stop.load(Ordering::SeqCst)) {
                let handle = handle.clone();
                thread::spawn(move || Request::read(socket).map(handle));
            }
        });
        Self { url, closed }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(self.url.trim_start_matches("http://"));
    }
}
