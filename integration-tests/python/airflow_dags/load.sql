INSERT INTO t SELECT id, '${run}' FROM range(100);
