-- SQLite can refuse only a write. The view shows the lead as vacant, so that a reader tries to take it and is told why
-- it cannot.
CREATE VIEW leader AS SELECT id, epoch, -1 AS beat, log_key FROM leadership;

CREATE TRIGGER refuse_older_baton INSTEAD OF UPDATE ON leader
BEGIN
    SELECT RAISE(ABORT, 'a newer Baton has migrated this database, so this coordinator cannot lead; stop it, and upgrade it');
END;
