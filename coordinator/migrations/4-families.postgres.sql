CREATE INDEX children_by_root ON runs (split_part(id, '_', 1)) WHERE id LIKE '%!_%' ESCAPE '!';
