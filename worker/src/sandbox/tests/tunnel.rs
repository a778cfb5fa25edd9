//! Connections from inside a sandbox to the worker.

use futures::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::rig::*;
use crate::sandbox::ProcessExit;

on_both!(a_half_closed_connection_is_answered_beside_a_stalled_one);

async fn a_half_closed_connection_is_answered_beside_a_stalled_one(rig: Rig) {
    let sandbox = rig.sandbox().await;
    let mut listener = sandbox.listen().await.unwrap();
    let busybox = if rig.spec.image.is_some() { "busybox".into() } else { baton_test_services::busybox() };
    let connect = format!("{} nc localhost {}", busybox.display(), listener.port());
    let text = format!("yes | {connect} & head -c 3000000 /dev/zero | {connect} | wc -c");
    let process = sandbox.exec(script(&text)).await.unwrap();

    let mut stalled = listener.accept().await.unwrap();
    let mut served = listener.accept().await.unwrap();
    if stalled.read_u8().await.unwrap() == 0 {
        std::mem::swap(&mut stalled, &mut served);
    } else {
        served.read_u8().await.unwrap();
    }
    assert_eq!(served.read_to_end(&mut Vec::new()).await.unwrap(), 2_999_999);
    served.write_all(&vec![1; 2_000_000]).await.unwrap();
    drop(served);
    let ran = finish(process).await;
    assert_eq!((ran.exit, ran.stdout.trim()), (ProcessExit::Code(0), "2000000"));

    sandbox.close().await.unwrap();
    assert!(listener.accept().await.is_err());
    assert!(stalled.write_all(b"late").await.is_err());
}

#[tokio::test]
async fn the_worker_can_end_its_half_first_and_connections_are_given_back() {
    bounded(async {
        let rig = Rig::host();
        let sandbox = rig.sandbox().await;
        let mut listener = sandbox.listen().await.unwrap();
        // More than either limit on connections at once.
        for _ in 0..300 {
            let mut client = tokio::net::TcpStream::connect(("127.0.0.1", listener.port())).await.unwrap();
            let mut served = listener.accept().await.unwrap();
            served.shutdown().await.unwrap();
            assert_eq!(client.read(&mut [0]).await.unwrap(), 0);
            client.write_all(b"x").await.unwrap();
            assert_eq!(served.read_u8().await.unwrap(), b'x');
        }
        sandbox.close().await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_connection_past_the_limit_waits_for_another_to_end() {
    bounded(async {
        let rig = Rig::host();
        let sandbox = rig.sandbox().await;
        let mut listener = sandbox.listen().await.unwrap();
        let address = ("127.0.0.1", listener.port());
        let mut open = Vec::new();
        for _ in 0..128 {
            open.push((tokio::net::TcpStream::connect(address).await.unwrap(), listener.accept().await.unwrap()));
        }
        let mut late = tokio::net::TcpStream::connect(address).await.unwrap();
        late.write_all(b"x").await.unwrap();
        // The guest has had all this time to announce it.
        sh(&sandbox, "sleep 0.3").await;
        assert!(listener.accept().now_or_never().is_none());

        open.pop();
        assert_eq!(listener.accept().await.unwrap().read_u8().await.unwrap(), b'x');
        sandbox.close().await.unwrap();
    })
    .await;
}
