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
    let proxy = Proxy::new(access, log.clone());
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
