-- The commits that Baton has begun to push, written with the intent and kept after gc. `repo` is empty for a connector
-- that has one repository. `about` is the whole row in JSON, and the coordinator signs it.
CREATE TABLE pushed_commits (
    commit_id TEXT NOT NULL,
    connector TEXT NOT NULL,
    repo TEXT NOT NULL,
    branch TEXT NOT NULL,
    pushed_at BIGINT NOT NULL,
    about TEXT NOT NULL,
    signature TEXT NOT NULL,
    PRIMARY KEY (commit_id, connector, repo, branch)
);
CREATE INDEX pushed_commits_by_branch ON pushed_commits (connector, branch, pushed_at);

-- `submission` is the plan with its params and files. `about` has its digest, the owner and the `on`, in JSON, and the
-- coordinator signs that. `next_tick` is null if there is no schedule, or the trigger is paused.
CREATE TABLE triggers (
    name TEXT PRIMARY KEY,
    about TEXT NOT NULL,
    signature TEXT NOT NULL,
    submission TEXT NOT NULL,
    added_at BIGINT NOT NULL,
    next_tick BIGINT
);
CREATE INDEX triggers_by_tick ON triggers (next_tick);

-- Each tick, delivery or commit that a trigger has acted on. A row with a run is written with that run's first and last
-- events, and is kept after gc. A row with none has the `error` that kept the run from starting.
CREATE TABLE firings (
    trigger_name TEXT NOT NULL,
    occasion TEXT NOT NULL,
    event TEXT NOT NULL,
    fired_at BIGINT NOT NULL,
    status TEXT NOT NULL,
    run_id TEXT,
    error TEXT,
    PRIMARY KEY (trigger_name, occasion)
);
CREATE INDEX firings_by_time ON firings (trigger_name, fired_at);
CREATE INDEX firings_by_status ON firings (trigger_name, status, fired_at);

-- The bodies that forges have sent, by digest. Any coordinator adds a row, and the leader acts on it. Until then
-- `pending` has what the body says, in JSON, and `mac` signs that with the delivery secret.
CREATE TABLE deliveries (
    connector TEXT NOT NULL,
    digest TEXT NOT NULL,
    received_at BIGINT NOT NULL,
    pending TEXT,
    mac TEXT,
    due_at BIGINT,
    PRIMARY KEY (connector, digest)
);
CREATE INDEX deliveries_due ON deliveries (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX deliveries_by_time ON deliveries (received_at);

-- The latest few events that started no run, for each trigger and reason. The name is empty if no trigger listened.
CREATE TABLE passed_over (
    trigger_name TEXT NOT NULL,
    reason TEXT NOT NULL,
    occasion TEXT NOT NULL,
    noted_at BIGINT NOT NULL,
    about TEXT NOT NULL,
    PRIMARY KEY (trigger_name, reason, occasion)
);

-- When a person last pushed to a branch that Baton has pushed to, or gave a command on its pull request.
CREATE TABLE branch_resets (
    connector TEXT NOT NULL,
    repo TEXT NOT NULL,
    branch TEXT NOT NULL,
    reset_at BIGINT NOT NULL,
    PRIMARY KEY (connector, repo, branch)
);
