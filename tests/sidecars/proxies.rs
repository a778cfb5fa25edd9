//! How programs find the proxy, and how that goes on through a company's.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
};

use baton_test_services::java;

use super::*;
use crate::agents::model::{Answer, Model};

#[test]
fn a_jvm_finds_the_proxy_and_keeps_its_own_options() {
    require!(docker, java);
    const PROGRAM: &str = r#"class Ask { public static void main(String[] urls) throws Exception {
        System.out.println(System.getProperty("own"));
        for (String url : urls) {
            var uri = java.net.URI.create(url);
            if (uri.getPort() < 0) System.out.println(url + java.net.ProxySelector.getDefault().select(uri));
            else System.out.println(((java.net.HttpURLConnection) uri.toURL().openConnection()).getResponseCode());
        }
    }}"#;
    let [listed, other] = [(); 2].map(|()| Model::start(|_| Answer::Say("reached")));
    let [host, unlisted] = [&listed, &other].map(|server| format!("localhost:{}", server.port()));
    let local = Local::with(Setup::new().set("worker.network", format!("{host},127.0.0.1,mirror.example")));
    local.write("Ask.java", PROGRAM);
    let ask = |urls: &str| format!("{} Ask.java {urls}", java().display());
    let plan = json!({"source": ".", "defaults": {"network": ["mirror.example"]}, "nodes": {
        "chooses": {"run": ask("https://mirror.example/ http://localhost/"), "env": {"JAVA_TOOL_OPTIONS": "-Down=kept"}},
        "asks": {"run": ask(&format!("http://{host}/ http://{unlisted}/")), "network": [host]},
        "image": {"run": "echo $JAVA_TOOL_OPTIONS", "image": server_image()},
    }});
    let run = local.run(&plan.to_string());
    run.succeeds();
    for (node, said) in [
        ("chooses", "\nkept\nhttps://mirror.example/[HTTP @ 127.0.0.1"),
        ("chooses", "http://localhost/[DIRECT]"),
        ("asks", "\n200\n"),
        ("asks", "\n403\n"),
        ("image", "-Xss2m -Dhttp.proxyHost=127.0.0.1"),
    ] {
        assert_has(&run.log(node), said);
    }
    assert_eq!((listed.asked().len(), other.asked().len()), (1, 0));
}

#[test]
fn a_container_reaches_a_host_through_a_companys_proxy_and_never_sees_its_password() {
    require!(docker);
    let company = Model::start(|_| Answer::Say("reached"));
    let [far_server, near_server] = ["127.0.0.2:0", "127.0.0.3:0"].map(|address| TcpListener::bind(address).unwrap());
    let [far, near] = [&far_server, &near_server].map(|server| server.local_addr().unwrap().to_string());
    let direct = std::thread::spawn(move || {
        let stream = near_server.accept().unwrap().0;
        let head: Vec<_> =
            BufReader::new(&stream).lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
        (&stream).write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\ndirect").unwrap();
        head.join("\n")
    });
    let setup = Setup::new().set("worker.proxy", format!("http://me:hunter2@127.0.0.1:{}", company.port()));
    let local = Local::with(setup.set("worker.network", format!("{far},{near}")).set("worker.no_proxy", "127.0.0.3"));
    let script =
        format!("env; wget -q -O - http://{far}/file | grep reached; wget -q -O - http://{near}/ | grep direct");
    let run = local
        .run(&json!({"nodes": {"a": {"image": busybox_image(), "network": [far, near], "run": script}}}).to_string());
    run.succeeds();
    let asked = company.asked();
    assert_eq!(asked.len(), 1);
    assert_has(&asked[0].head, &format!("GET http://{far}/file HTTP/1.1"));
    assert_has(&asked[0].head, "Basic bWU6aHVudGVyMg==");
    assert!(!direct.join().unwrap().contains("Basic"));
    let bundle = String::from_utf8_lossy(&std::fs::read(run.export()).unwrap()).into_owned();
    assert!(bundle.contains("https_proxy") && !bundle.contains("hunter2") && !bundle.contains("bWU6aHVudGVyMg"));
}
