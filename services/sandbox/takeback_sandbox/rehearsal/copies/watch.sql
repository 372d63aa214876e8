-- Installed in every copy. As a member of a built-in extension, it is in no dump that a step makes.
CREATE FUNCTION pg_catalog.takeback_watch() RETURNS event_trigger LANGUAGE plpgsql SET search_path = pg_catalog AS $$
DECLARE
  -- Only a connection that is recorded has this setting, and its proxy takes the messages out.
  highest_table oid := nullif(current_setting('takeback.highest_table', true), '');
  unlogged record;
  locks json := 'null';
BEGIN
  IF tg_event = 'ddl_command_end' THEN
    -- A checkpoint is the server's log, so every table must be in it.
    FOR unlogged IN
      SELECT DISTINCT c.oid, c.relkind FROM pg_event_trigger_ddl_commands() d JOIN pg_class c ON c.oid = d.objid
      WHERE d.classid = 'pg_class'::regclass AND c.relpersistence = 'u' AND c.relkind IN ('r', 'S')
      ORDER BY c.relkind DESC
    LOOP
      EXECUTE format('ALTER TABLE %s SET LOGGED', unlogged.oid::regclass);
    END LOOP;
    IF highest_table IS NOT NULL THEN
      SELECT coalesce(json_agg(json_build_array(relation::int8, mode)), '[]') INTO locks FROM pg_locks
      WHERE pid = pg_backend_pid() AND locktype = 'relation' AND relation BETWEEN 16384 AND highest_table
        AND mode NOT IN ('AccessShareLock', 'RowShareLock');
    END IF;
  END IF;
  -- A message also makes the server send its earlier answers, so that each statement of a script has its own time.
  IF highest_table IS NOT NULL THEN
    RAISE INFO USING ERRCODE = 'TB001', MESSAGE = locks;
  END IF;
END
$$;
CREATE EVENT TRIGGER takeback_before ON ddl_command_start EXECUTE FUNCTION pg_catalog.takeback_watch();
CREATE EVENT TRIGGER takeback_after ON ddl_command_end EXECUTE FUNCTION pg_catalog.takeback_watch();
ALTER EVENT TRIGGER takeback_before ENABLE ALWAYS;
ALTER EVENT TRIGGER takeback_after ENABLE ALWAYS;
ALTER EXTENSION plpgsql ADD EVENT TRIGGER takeback_before;
ALTER EXTENSION plpgsql ADD EVENT TRIGGER takeback_after;
