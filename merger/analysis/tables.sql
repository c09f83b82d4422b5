-- The tables that users query. docs/query.md describes each column.
-- The schema `stored` has the files that tables.py wrote.

-- What was left out as mere detail has no slice, but still counts in the figures.
CREATE VIEW stored.all_members AS SELECT *, verdict != 'left_out' AS is_selected FROM stored.member;

CREATE VIEW source AS FROM stored.source;

CREATE VIEW track AS SELECT * EXCLUDE (position) FROM stored.track;

-- DuckDB calls the two functions only if a query uses their columns.
CREATE VIEW slice AS
SELECT
    id, source, track_id, rank, ts, dur, name, category,
    parent_of(id) AS parent_id,
    nullif(role, 'unstated') AS role,
    step,
    arguments_of(id)::JSON AS args,
    work_ns
FROM stored.slice;

CREATE VIEW counter AS FROM stored.counter;

CREATE VIEW edge AS
FROM stored.edge
UNION ALL
SELECT send.slice_id, receive.slice_id, 'message'
FROM stored.member AS send
JOIN stored.member AS receive USING (collective)
WHERE send.operation = 'send' AND receive.operation = 'recv' AND send.verdict = 'kept' AND receive.verdict = 'kept';

CREATE VIEW step AS SELECT rank, number, name, ts, dur, source, slice_id, run FROM stored.step WHERE verdict = 'kept';

CREATE VIEW member AS
SELECT collective, slice_id, wait_ns, rank, caused_ns IS NOT NULL AS is_last FROM stored.member WHERE verdict = 'kept';

-- A wait counts if the member that waited is selected, or the one that it waited for.
CREATE VIEW collective AS
SELECT
    collective AS id,
    min(member.ts) AS ts,
    max(member.ts + member.dur) - min(member.ts) AS dur,
    first(if(operation IN ('send', 'recv'), 'send_recv', operation) ORDER BY position) AS kind,
    last(step.number ORDER BY position) AS step,
    any_value(size) AS members,
    any_value(last_rank) AS last_rank,
    any_value(member.source) FILTER (caused_ns IS NOT NULL) AS last_source,
    any_value(owner) FILTER (caused_ns IS NOT NULL) AS last_track_id,
    any_value(missing) AS missing,
    nullif(any_value("group"), '') AS "group",
    max(bytes) AS bytes,
    -- Nothing was transferred if a rank never came, and it is not known when if one left before the last came.
    if(len(any_value(missing)) = 0 AND min(member.dur - wait_ns) > 0, max(member.dur - wait_ns), NULL) AS transfer_ns,
    coalesce(
        any_value(caused_ns) FILTER (member.is_selected), sum(wait_ns) FILTER (member.is_selected)
    )::BIGINT AS wait_ns,
    if(
        bool_or(member.is_selected AND caused_ns IS NOT NULL), max(wait_ns), max(wait_ns) FILTER (member.is_selected)
    ) AS max_wait_ns
FROM stored.all_members AS member
LEFT JOIN stored.step ON step.id = member.step_id
GROUP BY collective
HAVING bool_or(member.is_selected);

CREATE VIEW activity AS FROM stored.activity;
