//! The proxy, against listeners of its own on loopback.

use baton_proto::abilities::HostRule;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use super::*;

/// Sends `request` through a proxy, and gives the answer and the log. `PORT` is that of a server that echoes a
/// request's head as its body.
async fn ask(listed: &str, granted: &[&str], request: &str) -> (String, String) {
    ask_through(None, listed, granted, request).await
}

async fn ask_through(upstream: Option<Upstream>, listed: &str, granted: &[&str], request: &str) -> (String, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let _server = AbortOnDropHandle::new(tokio::spawn(async move {
        let mut stream = BufReader::new(listener.accept().await.unwrap().0);
        let mut head = String::new();
        while stream.read_line(&mut head).await.unwrap() > 2 {}
        let answer = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{head}", head.len());
        stream.write_all(answer.as_bytes()).await.unwrap();
    }));
    let granted: Vec<HostRule> = granted.iter().map(|rule| rule.replace("PORT", &port).parse().unwrap()).collect();
    let log = AttemptLog::new();
    let access = Access::new(&[listed.replace("PORT", &port)], &granted).unwrap();
    let proxy = Proxy::new(access, upstream, log.clone());
    let (mut near, far) = tokio::io::duplex(1 << 16);
    near.write_all(request.replace("PORT", &port).as_bytes()).await.unwrap();
    near.shutdown().await.unwrap();
    let mut answer = String::new();
    let both = async { tokio::join!(proxy.serve(far), near.read_to_string(&mut answer)) };
    timeout(Duration::from_secs(60), both).await.unwrap().1.unwrap();
    let log = String::from_utf8(log.contents().0).unwrap().replace(&port, "PORT");
    (answer.replace(&format!(":{port}"), ":PORT"), log)
}

const GET: &str = "GET http://localhost:PORT/a?b HTTP/1.1\r\nHost: other.example\r\nProxy-Authorization: x\r\n\r\n";
const CONNECT: &str = "CONNECT localhost:PORT HTTP/1.1\r\n\r\nany bytes\r\n\r\n";
const GRANT: &[&str] = &["localhost:PORT", "127.0.0.1:PORT"];

#[tokio::test]
async fn a_plain_request_reaches_only_the_host_that_was_checked() {
    let (answer, log) = ask("localhost:PORT", GRANT, GET).await;
    assert!(answer.ends_with("GET /a?b HTTP/1.1\r\nHost: localhost:PORT\r\n\r\n"), "{answer}");
    assert_eq!(log, "");
}

#[tokio::test]
async fn a_tunnel_carries_bytes_both_ways() {
    let (answer, _) = ask("localhost:PORT", GRANT, CONNECT).await;
    assert!(answer.starts_with("HTTP/1.1 200") && answer.ends_with("\r\n\r\nany bytes\r\n\r\n"), "{answer}");
}

#[tokio::test]
async fn a_host_that_is_granted_but_not_listed_is_refused_and_logged() {
    for request in [GET, CONNECT] {
        let (answer, log) = ask("127.0.0.1:PORT", GRANT, request).await;
        assert!(answer.starts_with("HTTP/1.1 403"), "{answer}");
        assert_eq!(log, "[baton] network: refused localhost:PORT: the node's `network` does not list it\n");
    }
}

#[tokio::test]
async fn a_granted_name_does_not_open_a_loopback_address() {
    for request in [GET, CONNECT] {
        let (answer, log) = ask("localhost:PORT", &["localhost:PORT", "*:PORT"], request).await;
        assert!(answer.starts_with("HTTP/1.1 403"), "{answer}");
        assert!(log.contains("is not a public address"), "{log}");
    }
}

#[tokio::test]
async fn a_request_that_is_not_for_a_proxy_is_refused() {
    for request in ["GET / HTTP/1.1\r\nHost: localhost:PORT\r\n\r\n", "GET ftp://localhost:PORT/ HTTP/1.1\r\n\r\n"] {
        assert!(ask("localhost:PORT", GRANT, request).await.0.starts_with("HTTP/1.1 400"));
    }
}

/// A host that only the company's proxy answers for.
const FAR: &str = "127.0.0.2:PORT";
const FAR_GET: &str = "GET http://me@127.0.0.2:PORT/a?b HTTP/1.1\r\nProxy-Authorization: x\r\n\r\n";
const FAR_CONNECT: &str = "CONNECT 127.0.0.2:PORT HTTP/1.1\r\n\r\n";
/// `me:hunter2/hunter2`.
const TOKEN: &str = "bWU6aHVudGVyMi9odW50ZXIy";

/// Asks through a company's proxy that gives `answer`. The last text is the head of the request that reached it.
async fn ask_company(answer: &str, bypassed: &[&str], access: (&str, &[&str]), request: &str) -> [String; 3] {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://me:hunter2%2Fhunter2@{}", listener.local_addr().unwrap()).parse().unwrap();
    let upstream = Upstream { url, bypassed: bypassed.iter().map(|rule| rule.parse().unwrap()).collect() };
    let mut head = String::new();
    let company = async {
        let mut stream = BufReader::new(listener.accept().await.unwrap().0);
        while stream.read_line(&mut head).await.unwrap() > 2 {}
        stream.write_all(answer.as_bytes()).await.unwrap();
        drop(stream);
        std::future::pending().await
    };
    let (answer, log) = tokio::select! {
        asked = ask_through(Some(upstream), access.0, access.1, request) => asked,
        never = company => never,
    };
    assert!(![TOKEN, "hunter2"].iter().any(|secret| answer.contains(secret) || log.contains(secret)), "{answer}{log}");
    [answer, log, head]
}

#[tokio::test]
async fn requests_and_tunnels_go_on_through_a_companys_proxy_with_its_credentials() {
    for (request, first) in [(FAR_GET, "GET http://127.0.0.2:"), (FAR_CONNECT, "CONNECT 127.0.0.2:")] {
        let [answer, log, head] = ask_company("HTTP/1.1 200 OK\r\n\r\nfrom afar", &[], (FAR, &[FAR]), request).await;
        assert!(answer.starts_with("HTTP/1.1 200") && answer.contains("from afar") && log.is_empty(), "{answer}{log}");
        assert!(head.starts_with(first) && head.contains(&format!(": Basic {TOKEN}\r\n")), "{head}");
    }
    let [answer, ..] = ask_company("HTTP/1.1 404 Gone\r\n\r\nno such file", &[], (FAR, &[FAR]), FAR_GET).await;
    assert!(answer.starts_with("HTTP/1.1 404") && answer.contains("no such file"), "{answer}");
}

#[tokio::test]
async fn a_companys_refusal_is_explained_and_never_quotes_the_credentials() {
    let page = |status: &str| format!("HTTP/1.1 {status}\r\n\r\nYou sent Basic%20{TOKEN}");
    for (given, request, said) in [
        (page("407 Who"), FAR_GET, "check the user and the password"),
        (page("407 Who"), FAR_CONNECT, "check the user and the password"),
        (page("403 No"), FAR_CONNECT, "answered 403 Forbidden"),
        (page("503 Down"), FAR_GET, "503 Service Unavailable is withheld"),
        (format!("HTTP/1.1 200 OK\r\nSeen: {TOKEN}\r\n\r\n"), FAR_GET, "is withheld"),
        (page("200 OK"), "TRACE http://127.0.0.2:PORT/ HTTP/1.1\r\n\r\n", "TRACE does not pass"),
        ("SSH-2.0\r\n\r\n".into(), FAR_CONNECT, "does not answer in HTTP"),
        (String::new(), FAR_CONNECT, "does not answer"),
    ] {
        let [answer, log, _] = ask_company(&given, &[], (FAR, &[FAR]), request).await;
        assert!(answer.starts_with("HTTP/1.1 502") && log.contains(said), "{answer}{log}");
    }
}

#[tokio::test]
async fn a_companys_proxy_opens_nothing_that_is_closed_and_never_gets_localhost() {
    let [answer, log, head] = ask_company("", &[], (FAR, &["*:PORT"]), FAR_CONNECT).await;
    assert!(answer.starts_with("HTTP/1.1 403") && log.contains("not a public address") && head.is_empty(), "{log}");
    let [answer, _, head] = ask_company("", &[], ("localhost:PORT", GRANT), GET).await;
    assert!(answer.ends_with("GET /a?b HTTP/1.1\r\nHost: localhost:PORT\r\n\r\n") && head.is_empty(), "{answer}");
}

#[test]
fn hosts_bypass_a_companys_proxy_by_name_or_by_all_their_addresses() {
    let bypassed = ["*.corp.example", "git.example:22", "10.0.0.0/8"].map(|rule| rule.parse().unwrap()).into();
    let upstream = Upstream { url: "http://proxy.example:3128".parse().unwrap(), bypassed };
    for (host, port, is_direct) in
        [("a.corp.example", 8081, true), ("git.example", 22, true), ("git.example", 443, false), ("[::1]", 1, true)]
    {
        assert_eq!(upstream.is_bypassed_by_name(host, port), is_direct, "{host}:{port}");
    }
    let [inside, outside] = ["10.1.2.3:443", "1.2.3.4:443"].map(|address| address.parse().unwrap());
    assert!(upstream.is_bypassed_by_address(&[inside]));
    assert!(!upstream.is_bypassed_by_address(&[inside, outside]) && !upstream.is_bypassed_by_address(&[]));
}

#[test]
fn a_proxys_url_is_plain_http_and_prints_no_password() {
    for text in ["proxy:3128", "https://proxy", "socks5://proxy:1", "http://proxy/path", "http://me:a#b@proxy", ""] {
        assert!(text.parse::<ProxyUrl>().is_err(), "{text}");
    }
    assert!(!format!("{:?}", "http://me:hunter2@proxy:3128/\n".parse::<ProxyUrl>().unwrap()).contains("hunter2"));
}
