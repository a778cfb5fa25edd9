//! Anchors on a server with Object Lock, and on one without.

use std::time::Duration;

use baton_backends::{AnchorError, Anchors, now};
use baton_proto::RunId;
use baton_test_services::{Minio, require};

use crate::s3::settings;

const RETENTION: Duration = Duration::from_secs(600);

#[tokio::test]
async fn an_anchor_is_found_under_later_versions_and_a_delete_marker() {
    require!(minio);
    let minio = Minio::start_with_object_lock();
    let anchors = Anchors::open("s3://baton/audit", &settings(&minio)).await.unwrap();
    let run: RunId = "20260101-000000-00000000".parse().unwrap();
    let end = anchors.anchor(&run, "ours", RETENTION).await.unwrap();
    assert!(end > now());

    let key = format!("baton/audit/checkpoints/{run}");
    assert_eq!(minio.request("PUT", &key, &[], b"theirs").0, 200);
    assert_eq!(minio.request("PUT", &format!("{key}-more"), &[], b"another key").0, 200);
    assert_eq!(minio.request("DELETE", &key, &[], b"").0, 204);
    assert_eq!(anchors.anchor(&run, "ours", RETENTION).await.unwrap(), end);

    let history = anchors.history(&run).await.unwrap();
    let versions: Vec<_> = history.versions.iter().map(|version| (&version.note[..], version.locked_until)).collect();
    assert_eq!(versions, [(&b"theirs"[..], None), (&b"ours"[..], Some(end))]);
    assert_eq!(history.delete_markers, 1);
}

#[tokio::test]
async fn a_bucket_without_locks_is_refused() {
    require!(minio);
    let minio = Minio::start();
    let refusal = Anchors::open("s3://baton", &settings(&minio)).await.unwrap().probe().await;
    assert!(
        matches!(&refusal, Err(AnchorError::Unusable(why)) if why.contains("does not enforce locks")),
        "{refusal:?}"
    );
}
