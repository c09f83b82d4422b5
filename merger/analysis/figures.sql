-- The tables of `tracemerge summary`. docs/summary.md defines each figure.

CREATE SCHEMA figures;

CREATE TABLE figures.collectives AS
SELECT
    collective.id, ts, dur AS dur_ns, kind, step, members, last_rank, source.label AS last_input,
    wait_ns, max_wait_ns
FROM collective
LEFT JOIN source ON source.id = collective.last_source
ORDER BY collective.id;

-- What each member waited, and what it made the others wait, as far as the selection counts it.
CREATE TABLE figures.waits AS
SELECT
    member.* EXCLUDE (wait_ns, caused_ns),
    if(is_selected, member.wait_ns, 0) AS waited_ns,
    if(caused_ns IS NOT NULL, coalesce(collectives.wait_ns, 0), 0) AS caused_ns,
    caused_ns IS NOT NULL AND collectives.id IS NOT NULL AS is_last
FROM stored.all_members AS member
LEFT JOIN figures.collectives ON collectives.id = member.collective;

-- The lengths of a log without times are made up.
CREATE VIEW figures.timed_step AS
SELECT step.*, source.label
FROM stored.step
JOIN source ON source.id = step.source
WHERE verdict != 'left_out' AND placement != 'order-only';

-- A wait is null, not zero, for a rank or an input that is in no matched collective.
CREATE VIEW figures.steps AS
WITH waiting AS (
    SELECT step_id, sum(waited_ns) AS waited_ns, sum(caused_ns) AS caused_ns FROM figures.waits GROUP BY step_id
), known AS (
    SELECT id, 0 AS zero FROM stored.step
    WHERE rank IN (SELECT rank FROM stored.member) OR source IN (SELECT source FROM stored.member)
)
SELECT
    number AS step, rank, label AS input, name, ts, dur AS dur_ns,
    coalesce(waited_ns, zero)::BIGINT AS wait_ns,
    coalesce(caused_ns, zero)::BIGINT AS caused_wait_ns
FROM figures.timed_step
LEFT JOIN waiting ON step_id = timed_step.id
LEFT JOIN known USING (id)
ORDER BY number, rank, timed_step.id;

-- A rank that is not selected has a row only if a selected one waited for it.
CREATE VIEW figures.ranks AS
WITH shown AS (
    SELECT rank, first(host ORDER BY id) AS host FROM track WHERE rank IS NOT NULL GROUP BY rank
), blame AS (
    SELECT last_rank AS rank, count(*) AS times_last, sum(wait_ns) AS caused_ns
    FROM figures.collectives WHERE last_rank IS NOT NULL GROUP BY last_rank
), waiting AS (
    SELECT rank, count(*) FILTER (is_selected) AS collectives, sum(waited_ns) AS waited_ns, 0 AS zero
    FROM figures.waits GROUP BY rank
), stepping AS (
    SELECT rank, count(*) AS steps, avg(dur) AS mean_ns FROM figures.timed_step GROUP BY rank
), hosts AS (
    SELECT rank, first(host ORDER BY id) AS host FROM source GROUP BY rank
)
SELECT
    rank,
    coalesce(shown.host, hosts.host) AS host,
    coalesce(collectives, 0) AS collectives,
    coalesce(times_last, zero) AS times_last,
    coalesce(caused_ns, zero)::BIGINT AS caused_wait_ns,
    if(shown.host IS NULL, NULL, waited_ns)::BIGINT AS wait_ns,
    coalesce(steps, 0) AS steps,
    round_even(mean_ns, 0)::BIGINT AS mean_step_ns
FROM shown
FULL JOIN blame USING (rank)
LEFT JOIN waiting USING (rank)
LEFT JOIN stepping USING (rank)
LEFT JOIN hosts USING (rank)
ORDER BY rank;

CREATE VIEW figures.devices AS
WITH times AS (
    SELECT
        track_id,
        min(ts) AS ts,
        sum(dur)::BIGINT AS span_ns,
        sum(if(doing = 'compute', dur, 0))::BIGINT AS compute_ns,
        sum(if(doing IN ('communication', 'waiting'), dur, 0))::BIGINT AS communication_ns,
        sum(if(doing = 'waiting', dur, 0))::BIGINT AS waiting_ns,
        sum(if(doing = 'copy', dur, 0))::BIGINT AS copy_ns,
        sum(if(doing = 'idle', dur, 0))::BIGINT AS idle_ns,
        sum(if(doing = 'left_out', dur, 0))::BIGINT AS left_out_ns,
        bool_or(doing = 'idle_or_left_out') AS is_unsure
    FROM activity
    GROUP BY track_id
)
SELECT
    name AS device, rank, ts, span_ns,
    compute_ns + communication_ns + copy_ns AS busy_ns,
    compute_ns, communication_ns, copy_ns,
    if(is_unsure, NULL, idle_ns) AS idle_ns,
    if(id IN (SELECT owner FROM stored.member), waiting_ns, NULL) AS wait_ns,
    if(is_unsure, NULL, left_out_ns) AS left_out_ns
FROM times
JOIN stored.track ON id = track_id
ORDER BY coalesce(rank, 0), position;

CREATE VIEW figures.kernels AS
SELECT
    name, role AS kind, count(*) AS count,
    sum(work_ns)::BIGINT AS total_ns, min(work_ns) AS min_ns, max(work_ns) AS max_ns
FROM slice
WHERE work_ns IS NOT NULL AND role != 'copy'
GROUP BY name, role
ORDER BY total_ns DESC, name, kind;

-- The dispatches of one kernel are added up.
CREATE VIEW figures.stalls AS
WITH kernel AS (
    SELECT source, if(count(DISTINCT name) = 1, min(name), NULL) AS name FROM stored.traced_kernel GROUP BY source
)
SELECT
    instruction.name AS instruction, kernel.name AS kernel, code_object, address, line AS source,
    count(*) AS count,
    sum(stall_cycles)::BIGINT AS stall_cycles,
    coalesce(sum(duration_cycles), 0)::BIGINT AS duration_cycles,
    coalesce(sum(idle_cycles), 0)::BIGINT AS idle_cycles
FROM stored.instruction
LEFT JOIN kernel USING (source)
WHERE stall_cycles IS NOT NULL
GROUP BY instruction.name, kernel.name, code_object, address, line
ORDER BY 7 DESC, address, 1, 2, 3, 5;

CREATE VIEW figures.unread_instructions AS SELECT sum(unread)::BIGINT FROM stored.traced_kernel;

-- For the picture of waiting. An input that states no rank stands for one of its own.
CREATE VIEW figures.waiting AS
WITH shown AS (
    SELECT waits.*, step.number AS step, source.label
    FROM figures.waits
    JOIN source ON source.id = waits.source
    LEFT JOIN stored.step ON step.id = step_id
    WHERE waits.is_selected OR is_last
), unit AS (
    SELECT if(count(DISTINCT step) > 1, 'step', 'collective') AS unit FROM shown
)
SELECT
    unit, coalesce('rank ' || rank, label) AS who, if(unit = 'step', step, collective) AS number,
    sum(waited_ns)::BIGINT AS waited_ns, sum(caused_ns)::BIGINT AS caused_ns
FROM shown, unit
WHERE number IS NOT NULL
GROUP BY unit, who, number
ORDER BY min(rank), min(source), number;
