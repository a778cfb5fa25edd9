-- Says which runs hold a result of a node with `cache`, made or reused. It is written with the events, and only points
-- the way: a result counts by its proof from the signed log.
CREATE TABLE cached_results (
    run_id TEXT NOT NULL,
    cache_key TEXT NOT NULL,
    tree TEXT NOT NULL,
    finished_at BIGINT NOT NULL,
    PRIMARY KEY (run_id, cache_key)
);
CREATE INDEX cached_results_by_key ON cached_results (cache_key, tree, finished_at);
