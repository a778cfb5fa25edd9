//! The runs of a family among others.

use baton_proto::RunId;

use super::*;

/// The rows of a run with this id. Its log is not that of a child, and no case here reads it.
pub fn member(id: &str, at: u64) -> RunWrite {
    let mut write = write("any", at);
    write.summary.id = id.parse().unwrap();
    write.idempotency = None;
    write
}

pub async fn a_family_is_listed_anchored_and_removed_by_its_root(url: &str) {
    let (store, mut row) = lead(url).await;
    let runs = [("r-1", 2), ("r-1_1", 4), ("r-1_2-10", 5), ("r-1_1_3-1", 6), ("r-10", 8), ("r-10_1", 10)];
    store.commit(&mut row, &runs.map(|(id, at)| member(id, at))).await.unwrap();
    let id = |id: &str| id.parse::<RunId>().unwrap();
    let text = |ids: Vec<RunId>| ids.iter().map(RunId::as_str).collect::<Vec<_>>().join(" ");
    let list = async |filter: RunFilter| {
        text(store.list(&RunFilter { limit: 9, ..filter }).await.unwrap().into_iter().map(|run| run.id).collect())
    };
    let below = |parent| RunFilter { parent: Some(id(parent)), ..RunFilter::default() };

    assert_eq!(list(RunFilter::default()).await, "r-10 r-1");
    assert_eq!(list(RunFilter { id: Some(id("r-1_1")), ..RunFilter::default() }).await, "r-1_1");
    assert_eq!(list(below("r-1")).await, "r-1_2-10 r-1_1");
    assert_eq!(list(below("r-1_1")).await, "r-1_1_3-1");
    assert_eq!(list(RunFilter { status: Some(RunStatus::Cancelled), ..below("r-1") }).await, "r-1_1");
    assert_eq!(text(store.family(&id("r-1")).await.unwrap()), "r-1 r-1_1 r-1_2-10 r-1_1_3-1");
    assert_eq!(text(store.unfinished_in_family(&id("r-1")).await.unwrap()), "r-1_2-10");
    assert_eq!(text(store.unanchored(None).await.unwrap()), "r-1 r-10");
    assert_eq!(store.ended_before(Time(99), None).await.unwrap(), [(id("r-1"), false), (id("r-10"), false)]);

    assert!(matches!(store.remove(Epoch(row.epoch.0 - 1), &id("r-1")).await, Err(StoreError::Deposed)));
    assert_eq!(store.ids(None).await.unwrap().len(), runs.len());
    store.remove(row.epoch, &id("r-1")).await.unwrap();
    assert_eq!(text(store.ids(None).await.unwrap()), "r-10 r-10_1");
    let logs = sqlx::query_scalar::<_, i64>("SELECT count(DISTINCT run_id) FROM events");
    assert_eq!(logs.fetch_one(&store.pool).await.unwrap(), 2);
}
