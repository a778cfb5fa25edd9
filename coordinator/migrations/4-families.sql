-- A child's id is its parent's, then `_`, then digits and `-`. So families need no column, and a reader finds them in
-- a database of schema 3 too.
CREATE INDEX roots_by_time ON runs (submitted_at, id) WHERE id NOT LIKE '%!_%' ESCAPE '!';
CREATE INDEX children_by_parent ON runs (rtrim(id, '0123456789-'), submitted_at, id) WHERE id LIKE '%!_%' ESCAPE '!';

-- A root's anchor covers its children, so they are never in the queue.
DROP INDEX runs_to_anchor;
CREATE INDEX runs_to_anchor ON runs (id)
    WHERE anchored = 0 AND status IN ('succeeded', 'failed', 'cancelled') AND id NOT LIKE '%!_%' ESCAPE '!';
