//! One suite for each seam, run on both of its back ends, and what only the real servers can show.

/// Turns each named case, an async function of a `Fixture`, into one test for each back end.
macro_rules! on_both {
    ($local:ident, $remote:ident needs $service:ident: $($case:ident),+ $(,)?) => {
        mod $local {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $case() {
                crate::patiently(super::$case(super::Fixture::$local().await)).await;
            })+
        }
        mod $remote {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $case() {
                baton_test_services::require!($service);
                crate::patiently(super::$case(super::Fixture::$remote().await)).await;
            })+
        }
    };
}

mod anchors;
mod blobs;
mod bus;
mod nats;
mod nats_accounts;
mod s3;
mod s3_faults;

async fn patiently<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(baton_test_services::PATIENCE, work).await.expect("the wait ends")
}

/// Bytes in which a piece that is lost, repeated or out of place shows.
fn pattern(size: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..65_521u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    let mut bytes = period.repeat(size / period.len() + 1);
    bytes.truncate(size);
    bytes
}
