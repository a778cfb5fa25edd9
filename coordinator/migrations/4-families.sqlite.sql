CREATE INDEX children_by_root ON runs (substr(id, 1, instr(id, '_') - 1)) WHERE id LIKE '%!_%' ESCAPE '!';
