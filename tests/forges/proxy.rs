//! An HTTP proxy on loopback that records each request, and can lose, hold or answer a chosen one.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    sync::{Arc, Condvar, Mutex},
    thread,
};

use crate::harness::{PATIENCE, Value, wait_until};

#[derive(Debug, Clone)]
pub enum Fault {
    /// The server never gets the request, and the connection closes.
    DropRequest,
    /// The server acts, and the connection closes with no reply.
    LoseReply,
    /// The request waits until [`Trap::release`], even if its sender dies. If the trap is dropped first, it is lost.
    HoldRequest,
    /// The server acts, and its reply waits in the same way.
    HoldReply,
    /// The server never gets the request. This status, these header lines and this body are the reply.
    Answer(u16, Vec<String>, String),
}

#[derive(Debug, Clone)]
pub struct Request {
    pub method: String,
    /// With its query.
    pub target: String,
    /// With their names in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

pub struct Proxy {
    port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    requests: Vec<Request>,
    rules: Vec<Rule>,
    is_closed: bool,
}

struct Rule {
    method: String,
    path_end: String,
    fault: Fault,
    times: usize,
    progress: Arc<Progress>,
}

#[derive(Default)]
struct Progress {
    is_sprung: Mutex<bool>,
    /// Whether what is held goes on, once the test has decided.
    goes_on: Mutex<Option<bool>>,
    decided: Condvar,
}

/// A fault that waits for its request. Dropping it loses what it holds, and leaves any other fault in place.
pub struct Trap(Arc<Progress>);

impl Trap {
    /// Waits until a request has met the fault. Where the server acts first, it has done so.
    #[track_caller]
    pub fn wait(&self) {
        wait_until("a request to meet the proxy's fault", || self.is_sprung());
    }

    pub fn is_sprung(&self) -> bool {
        *self.0.is_sprung.lock().unwrap()
    }

    pub fn release(&self) {
        self.decide(true);
    }

    fn decide(&self, goes_on: bool) {
        self.0.goes_on.lock().unwrap().get_or_insert(goes_on);
        self.0.decided.notify_all();
    }
}

impl Drop for Trap {
    fn drop(&mut self) {
        self.decide(false);
    }
}

impl Proxy {
    /// In front of the server on that port of loopback.
    pub fn start(server: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = proxy.state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !state.lock().unwrap().is_closed) {
                let state = state.clone();
                thread::spawn(move || serve(client, server, &state));
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// For the next request with that method whose path ends so, such as `/pulls` or `/git-receive-pack`. A `*` at the
    /// end stands for the path's last part, as in `/statuses/*`.
    pub fn once(&self, method: &str, path_end: &str, fault: Fault) -> Trap {
        self.times(1, method, path_end, fault)
    }

    pub fn times(&self, times: usize, method: &str, path_end: &str, fault: Fault) -> Trap {
        let progress = Arc::<Progress>::default();
        let rule = Rule { method: method.into(), path_end: path_end.into(), fault, times, progress: progress.clone() };
        self.state.lock().unwrap().rules.push(rule);
        Trap(progress)
    }

    /// Removes the faults that are still waiting.
    pub fn mend(&self) {
        self.state.lock().unwrap().rules.clear();
    }

    /// All that has come, whatever became of it.
    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }

    pub fn count(&self, method: &str, path_end: &str) -> usize {
        self.requests().iter().filter(|request| request.is(method, path_end)).count()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.lock().unwrap().is_closed = true;
        drop(TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)));
    }
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    fn is(&self, method: &str, path_end: &str) -> bool {
        let path = self.target.split('?').next().unwrap();
        let folder = &path[..=path.rfind('/').unwrap()];
        self.method == method
            && path_end.strip_suffix('*').map_or(path.ends_with(path_end), |end| folder.ends_with(end))
    }

    fn read(from: &mut impl BufRead) -> io::Result<Self> {
        let first = line(from)?;
        let [method, target, _] = first.split(' ').collect::<Vec<_>>()[..] else {
            return Err(io::Error::other("not a request"));
        };
        let mut request = Self { method: method.into(), target: target.into(), headers: Vec::new(), body: Vec::new() };
        while let Some((name, value)) = line(from)?.split_once(':') {
            request.headers.push((name.to_lowercase(), value.trim().into()));
        }
        request.body = vec![0; request.header("content-length").map_or(0, |length| length.parse().unwrap())];
        from.read_exact(&mut request.body)?;
        while request.header("transfer-encoding").is_some() {
            let size = u64::from_str_radix(&line(from)?, 16).map_err(io::Error::other)?;
            from.by_ref().take(size).read_to_end(&mut request.body)?;
            line(from)?;
            if size == 0 {
                break;
            }
        }
        Ok(request)
    }

    /// Gives the whole reply, which in HTTP/1.0 is never in chunks.
    fn exchange(&self, port: u16) -> io::Result<Vec<u8>> {
        let mut head = format!("{} {} HTTP/1.0\r\ncontent-length: {}\r\n", self.method, self.target, self.body.len());
        for (name, value) in &self.headers {
            if !["content-length", "transfer-encoding", "connection", "expect"].contains(&name.as_str()) {
                head += &format!("{name}: {value}\r\n");
            }
        }
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        server.set_read_timeout(Some(PATIENCE))?;
        server.write_all(&[head.as_bytes(), b"\r\n", &self.body].concat())?;
        let mut reply = Vec::new();
        server.read_to_end(&mut reply)?;
        Ok(reply)
    }

    /// Sends it to that port of loopback. Gives the status, and the body as JSON or else as a string.
    pub fn send(&self, port: u16) -> (u16, Value) {
        let reply = String::from_utf8(self.exchange(port).unwrap()).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap_or_else(|| panic!("{} got no reply", self.target));
        (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_else(|_| body.into()))
    }
}

fn line(from: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    match from.read_line(&mut line)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(line.trim_end().to_owned()),
    }
}

fn serve(mut client: TcpStream, server: u16, state: &Mutex<State>) -> io::Result<()> {
    client.set_read_timeout(Some(PATIENCE))?;
    let request = Request::read(&mut BufReader::new(&client))?;
    let rule = {
        let mut state = state.lock().unwrap();
        state.requests.push(request.clone());
        let rule = state.rules.iter_mut().find(|rule| rule.times > 0 && request.is(&rule.method, &rule.path_end));
        rule.map(|rule| {
            rule.times -= 1;
            (rule.fault.clone(), rule.progress.clone())
        })
    };
    let Some((fault, progress)) = rule else { return client.write_all(&request.exchange(server)?) };
    let reply = match &fault {
        Fault::LoseReply | Fault::HoldReply => request.exchange(server)?,
        Fault::DropRequest | Fault::HoldRequest => Vec::new(),
        Fault::Answer(status, headers, body) => {
            let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
            format!("HTTP/1.0 {status} Made up\r\n{headers}content-length: {}\r\n\r\n{body}", body.len()).into_bytes()
        }
    };
    *progress.is_sprung.lock().unwrap() = true;
    let goes_on = || {
        let undecided = |goes_on: &mut Option<bool>| goes_on.is_none();
        *progress.decided.wait_while(progress.goes_on.lock().unwrap(), undecided).unwrap() == Some(true)
    };
    match fault {
        Fault::Answer(..) => client.write_all(&reply),
        Fault::HoldReply if goes_on() => client.write_all(&reply),
        Fault::HoldRequest if goes_on() => client.write_all(&request.exchange(server)?),
        _ => Ok(()),
    }
}
