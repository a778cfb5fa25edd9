-- A coordinator that stands by does not log errors, but it logs the server's warnings. It asks four times a second, so
-- the warning is raised only in the first second of every ten.
CREATE FUNCTION refuse_older_baton() RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    reason CONSTANT text := 'a newer Baton has migrated this database, so this coordinator cannot lead; stop it, and upgrade it';
BEGIN
    IF extract(second FROM clock_timestamp())::int % 10 = 0 THEN
        RAISE WARNING '%', reason;
    END IF;
    RAISE EXCEPTION '%', reason;
END $$;

CREATE VIEW leader AS SELECT id, epoch, beat, log_key FROM leadership WHERE refuse_older_baton();
