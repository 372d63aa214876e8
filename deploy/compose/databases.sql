-- A role and a database for each service. No role can connect to another's.
-- Run it with psql as a superuser, with the four passwords in the environment.
\getenv plan PLAN_PASSWORD
\getenv checkpoint CHECKPOINT_PASSWORD
\getenv invariant INVARIANT_PASSWORD
\getenv sandbox SANDBOX_PASSWORD

SELECT format('CREATE ROLE %I LOGIN PASSWORD %L', name, password),
       format('CREATE DATABASE %1$I OWNER %1$I ENCODING UTF8 TEMPLATE template0', name),
       format('REVOKE ALL ON DATABASE %I FROM PUBLIC', name),
       -- So that the server soon drops the connections, and the locks, of a node that has vanished.
       format('ALTER ROLE %I SET tcp_keepalives_idle = 30', name),
       format('ALTER ROLE %I SET tcp_keepalives_interval = 5', name)
FROM (VALUES ('takeback_plan', :'plan'), ('takeback_checkpoint', :'checkpoint'),
             ('takeback_invariant', :'invariant'), ('takeback_sandbox', :'sandbox')) AS services (name, password)
\gexec
