-- The tables of `tracemerge summary`. docs/summary.md defines each figure.

CREATE SCHEMA figures;

-- What a device or a process is called where it has no rank. Processes often have one name.
CREATE VIEW figures.party AS
SELECT id, if(kind = 'process', trim(concat(name, ' ', number)), name) AS name FROM stored.track;

CREATE TABLE figures.collectives AS
SELECT
    collective.id, ts, dur AS dur_ns, kind, step, members, last_rank, source.label AS last_input,
    party.name AS last_track, wait_ns, max_wait_ns,
    transfer_ns, bytes, bytes * 1e9 / transfer_ns AS bytes_per_second, "group", missing
FROM collective
LEFT JOIN source ON source.id = collective.last_source
LEFT JOIN figures.party ON party.id = collective.last_track_id
ORDER BY collective.id;

-- What each member waited, as far as the selection counts it.
CREATE TABLE figures.waits AS
SELECT
    member.* EXCLUDE (wait_ns, caused_ns),
    if(is_selected, member.wait_ns, 0) AS waited_ns,
    caused_ns IS NOT NULL AND collectives.id IS NOT NULL AS is_last
FROM stored.all_members AS member
LEFT JOIN figures.collectives ON collectives.id = member.collective;

-- Whose fault the waits were. They are the last member's, but for those that the replay has listed in `blame`.
CREATE TABLE figures.caused AS
WITH last AS (
    FROM figures.waits WHERE is_last
), traced AS (
    SELECT
        member.collective, blame.rank, blame.owner, step.id AS step_id, blame.wait_ns,
        member.is_selected OR coalesce(last.is_selected, false) AS is_counted,
        step.verdict != 'left_out' AS has_selected_step
    FROM blame
    JOIN stored.all_members AS member ON member.position = blame.member
    LEFT JOIN last USING (collective)
    LEFT JOIN stored.step ON step.slice_id = blame.step_slice_id
), taken AS (
    SELECT collective, sum(wait_ns) AS taken_ns FROM traced WHERE is_counted GROUP BY collective
)
SELECT
    id AS collective, collectives.last_rank AS rank, last.owner, last.step_id,
    wait_ns - coalesce(taken_ns, 0) AS caused_ns
FROM figures.collectives
LEFT JOIN last ON last.collective = id
LEFT JOIN taken ON taken.collective = id
WHERE collectives.last_rank IS NOT NULL OR last.owner IS NOT NULL
UNION ALL
SELECT collective, rank, owner, step_id, wait_ns
FROM traced
WHERE (is_counted OR has_selected_step) AND (rank IS NOT NULL OR owner IS NOT NULL);

-- The waiting that only shows that the recordings began at different times.
CREATE VIEW figures.waits_at_start AS
SELECT collective, least(sum(blame.wait_ns), any_value(collectives.wait_ns))::BIGINT AS wait_ns
FROM blame
JOIN stored.member ON member.position = blame.member
JOIN figures.collectives ON collectives.id = collective
WHERE is_at_start = 1
GROUP BY collective;

-- The lengths of a log without times are made up.
CREATE VIEW figures.timed_step AS
SELECT step.*, source.label
FROM stored.step
JOIN source ON source.id = step.source
WHERE verdict != 'left_out' AND placement != 'order-only';

-- A wait is null, not zero, for a rank or an input that is in no matched collective.
CREATE VIEW figures.steps AS
WITH waiting AS (
    SELECT step_id, sum(waited_ns) AS waited_ns, sum(caused_ns) AS caused_ns
    FROM (FROM figures.waits UNION ALL BY NAME FROM figures.caused)
    GROUP BY step_id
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
), lateness AS (
    SELECT last_rank AS rank, count(*) AS times_last FROM figures.collectives GROUP BY last_rank
), blamed AS (
    SELECT rank, any_value(times_last) AS times_last, sum(caused_ns) AS caused_ns
    FROM figures.caused LEFT JOIN lateness USING (rank) WHERE rank IS NOT NULL GROUP BY rank
), waiting AS (
    SELECT rank, count(*) FILTER (is_selected) AS collectives, sum(waited_ns) AS waited_ns, 0 AS zero
    FROM figures.waits GROUP BY rank
), stepping AS (
    -- The steps of separate runs have no common mean.
    SELECT rank, count(*) AS steps, if(count(DISTINCT run) = 1, avg(dur), NULL) AS mean_ns
    FROM figures.timed_step GROUP BY rank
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
FULL JOIN blamed USING (rank)
LEFT JOIN waiting USING (rank)
LEFT JOIN stepping USING (rank)
LEFT JOIN hosts USING (rank)
ORDER BY rank;

-- Each time in which a device was idle, divided at the start and the end of the launch of the work that came next.
-- `stored.work` has the unselected work too. Of the work that a saved output lacks, only the time is known.
CREATE TABLE figures.idle AS
WITH next AS (
    SELECT
        device, ts, min(launched) AS launched, arg_min(returned, launched) AS returned,
        arg_min(thread, launched) AS thread
    FROM (FROM stored.work WHERE role != 'annotation' UNION ALL BY NAME FROM stored.lacking)
    GROUP BY device, ts
), gap AS (
    -- A TPU's kernels have no launch of their own, but the program around them has.
    SELECT
        track_id AS device, idle.ts, idle.dur, idle.ts + idle.dur AS end_ts,
        if(next.launched IS NULL AND program.end_ts > next.ts, program.launched, next.launched) AS launched,
        coalesce(next.returned, program.returned) AS returned,
        coalesce(next.thread, program.thread) AS thread
    FROM (FROM activity WHERE doing = 'idle') AS idle
    ASOF LEFT JOIN next ON next.device = track_id AND next.ts >= idle.ts + idle.dur
    ASOF LEFT JOIN (FROM stored.work WHERE role = 'annotation') AS program
        ON program.device = track_id AND program.ts <= idle.ts + idle.dur
)
SELECT
    device, ts, dur, thread,
    if(launched IS NULL, dur, 0) AS unknown_ns,
    least(greatest(launched, ts), end_ts) - ts AS unlaunched_ns,
    if(launched IS NULL, 0, least(greatest(returned, ts), end_ts) - ts - unlaunched_ns) AS launching_ns,
    dur - unknown_ns - unlaunched_ns - launching_ns AS queued_ns
FROM gap;

CREATE TABLE figures.launchers AS SELECT DISTINCT device, thread FROM stored.work WHERE thread IS NOT NULL;

-- From one start to the next, each kind of work goes on until the latest end so far.
CREATE VIEW figures.overlap AS
WITH reach AS (
    SELECT
        device, ts, lead(ts) OVER so_far AS next_ts,
        max(if(role = 'communication', ts + work_ns, 0)) OVER so_far AS communication,
        max(if(role = 'compute', end_ts, 0)) OVER so_far AS compute
    FROM stored.work
    WHERE role IN ('compute', 'communication')
        AND device IN (SELECT device FROM stored.work WHERE role = 'communication' AND work_ns > 0)
        AND device NOT IN (SELECT device FROM stored.lacking)
    WINDOW so_far AS (PARTITION BY device ORDER BY ts ROWS UNBOUNDED PRECEDING)
)
SELECT
    device AS track_id,
    sum(greatest(least(communication, compute, next_ts) - ts, 0))::BIGINT AS hidden_ns,
    sum(greatest(least(communication, next_ts) - ts, 0))::BIGINT AS whole_ns
FROM reach
GROUP BY device;

CREATE VIEW figures.devices AS
WITH reasons AS (
    SELECT device AS track_id, sum(coalesce(COLUMNS('_ns$'), 0))::BIGINT
    FROM (SELECT DISTINCT device FROM figures.launchers)
    LEFT JOIN figures.idle USING (device)
    GROUP BY device
), times AS (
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
    if(is_unsure, NULL, left_out_ns) AS left_out_ns,
    unlaunched_ns AS idle_unlaunched_ns, launching_ns AS idle_launching_ns,
    queued_ns AS idle_queued_ns, if(is_unsure, NULL, coalesce(unknown_ns, idle_ns)) AS idle_unknown_ns,
    hidden_ns AS hidden_communication_ns, hidden_ns / whole_ns AS hidden_communication_share
FROM times
JOIN stored.track ON id = times.track_id
LEFT JOIN reasons ON reasons.track_id = id AND NOT is_unsure
LEFT JOIN figures.overlap ON overlap.track_id = id AND NOT is_unsure
ORDER BY coalesce(rank, 0), position;

-- Slices that cover over half of a gap all hold its middle, so the shortest is the innermost.
-- The thread that launched the next work is asked first, and then the device's other launching threads.
-- Only the few slices that hold the start or the middle of some gap are compared with each.
CREATE VIEW figures.gaps AS
WITH longest AS MATERIALIZED (
    FROM figures.idle ORDER BY dur DESC, ts, device LIMIT 100
), moment AS (
    SELECT thread.thread, unnest([ts, ts + dur // 2]) AS ts
    FROM longest JOIN figures.launchers AS thread USING (device)
), candidate AS MATERIALIZED (
    SELECT id, track_id, slice.ts, dur, name, role, step
    FROM (FROM stored.slice WHERE role = 'sync' OR dur > (SELECT min(dur) // 2 FROM longest)) AS slice
    ASOF JOIN moment ON thread = track_id AND moment.ts >= slice.ts
    WHERE moment.ts <= slice.ts + dur AND role != 'duplicate'
), host AS (
    SELECT
        device, gap.ts, name, role, step,
        least(slice.ts + slice.dur, gap.ts + gap.dur) - greatest(slice.ts, gap.ts) > gap.dur / 2 AS covers,
        role = 'sync' AND slice.ts < gap.ts AND slice.ts + slice.dur BETWEEN gap.ts AND gap.ts + gap.dur AS drained,
        (launchers.thread IS DISTINCT FROM gap.thread, slice.dur, -slice.id) AS nearness
    FROM longest AS gap
    JOIN figures.launchers USING (device)
    JOIN candidate AS slice ON track_id = launchers.thread
        AND slice.ts < gap.ts + gap.dur AND slice.ts + slice.dur >= gap.ts
), named AS (
    SELECT
        device, ts,
        arg_min(step, nearness) FILTER (covers) AS step,
        arg_min(name, nearness) FILTER (covers) AS name,
        arg_min(role, nearness) FILTER (covers) AS kind,
        arg_min(name, nearness) FILTER (covers AND role = 'range') AS range,
        arg_min(name, nearness) FILTER (drained) AS after_sync
    FROM host
    GROUP BY device, ts
)
SELECT
    track.name AS device, rank, ts, dur AS dur_ns, if(unknown_ns > 0, NULL, unlaunched_ns) AS unlaunched_ns,
    step, named.name, named.kind, range, after_sync
FROM longest
LEFT JOIN named USING (device, ts)
JOIN stored.track ON id = longest.device
ORDER BY dur DESC, ts, position;

CREATE TABLE figures.scopes AS
WITH by_key AS (
    SELECT key, role, sum(COLUMNS('count|_ns$')) FROM stored.scope GROUP BY key, role
), by_name AS (
    SELECT name, role, sum(COLUMNS('count|_ns$'))::BIGINT
    FROM by_key JOIN (SELECT DISTINCT * FROM stored.scope_name) USING (key)
    GROUP BY name, role
)
SELECT
    name, role, count,
    if(has_launches, device_ns, NULL) AS device_ns,
    if(has_launches, total_device_ns, NULL) AS total_device_ns,
    greatest(host_ns, 0) AS host_ns, total_host_ns
FROM by_name, (SELECT count(*) > 0 AS has_launches FROM stored.work WHERE role != 'annotation' AND thread IS NOT NULL AND work_ns > 0)
WHERE count > 0 OR by_name.total_device_ns > 0;

CREATE VIEW figures.operators AS
SELECT * EXCLUDE (role) FROM figures.scopes WHERE role = 'operator'
ORDER BY device_ns DESC, host_ns DESC, name LIMIT 10000;

CREATE VIEW figures.ranges AS
SELECT * EXCLUDE (role) FROM figures.scopes WHERE role = 'range'
ORDER BY total_device_ns DESC, total_host_ns DESC, name LIMIT 10000;

CREATE VIEW figures.kernels AS
SELECT
    name, role AS kind, count(*) AS count,
    sum(work_ns)::BIGINT AS total_ns, min(work_ns) AS min_ns, max(work_ns) AS max_ns
FROM slice
WHERE work_ns IS NOT NULL
GROUP BY name, role
ORDER BY total_ns DESC, name, kind;

-- Two tools that saw the same calls differ in their category, so their rows stay apart.
-- A remote call is seen by both of its sides, and each has a row.
CREATE TABLE figures.called AS
WITH made AS (
    SELECT
        call.* EXCLUDE (ts, dur), (ts, source, line) AS place,
        if(placement = 'order-only', NULL, ts) AS ts, if(placement = 'order-only', NULL, dur) AS dur
    FROM stored.call JOIN source ON source.id = call.source
)
SELECT
    made.name, split_part(category, '.', 1) AS api, role AS kind,
    if(role = 'message', track.name, NULL) AS side,
    if(is_command, track_id, NULL) AS context_id,
    count(*) AS count,
    sum(dur)::BIGINT AS total_ns,
    max(dur) AS max_ns,
    arg_min(ts, (-dur, ts)) FILTER (dur IS NOT NULL) AS max_ts,
    count(*) FILTER (is_unfinished) AS unfinished,
    sum(failed::INT)::BIGINT AS failures,
    min(ts) FILTER (failed) AS first_failure_ts,
    arg_min_null(line, place) FILTER (failed) AS first_failure_line,
    arg_min_null(result, place) FILTER (failed) AS first_failure_result,
    count(launched) AS submitted,
    round_even(avg(greatest(ts - launched, 0)) FILTER (launched IS NOT NULL), 0)::BIGINT AS mean_delay_ns,
    max(greatest(ts - launched, 0)) FILTER (launched IS NOT NULL) AS max_delay_ns,
    min(source) AS source
FROM made
JOIN stored.track ON track.id = track_id
GROUP BY 1, 2, 3, 4, 5;

CREATE VIEW figures.calls AS
SELECT * EXCLUDE (context_id, submitted, mean_delay_ns, max_delay_ns, source)
FROM figures.called
WHERE context_id IS NULL
ORDER BY total_ns DESC NULLS LAST, count DESC, name, api, kind, side;

-- The share of a recording of commands that lies in its gaps. Several causes may have drawn one gap.
-- A mark between the first and the last event, or a gap between clocks that are not aligned, has no known length.
CREATE VIEW figures.hidden AS
WITH run AS (
    SELECT source, device, min(ts) AS ts, max(ts + coalesce(dur, 0)) AS end_ts
    FROM slice JOIN track ON track.id = track_id
    WHERE source IN (SELECT source FROM figures.called WHERE context_id IS NOT NULL) AND device IS NOT NULL
    GROUP BY source, device
), gap AS (
    SELECT
        source, device, loss.ts, loss.ts + dur AS end_ts,
        max(loss.ts + dur) OVER earlier AS covered,
        if(dur IS NULL, loss.ts > run.ts AND loss.ts < run.end_ts, lost IS NULL AND placement = 'unaligned') AS is_unsure
    FROM stored.loss
    JOIN track ON track.id = track_id
    JOIN run USING (source, device)
    JOIN source ON source.id = loss.source
    WHERE lost IS DISTINCT FROM 0
    WINDOW earlier AS (PARTITION BY source, device ORDER BY loss.ts ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
)
SELECT
    source, device,
    if(bool_or(is_unsure), NULL, coalesce(sum(greatest(gap.end_ts - greatest(gap.ts, covered), 0)), 0))
        / nullif(any_value(run.end_ts - run.ts), 0) AS hidden_share
FROM run
LEFT JOIN gap USING (source, device)
GROUP BY source, device;

CREATE VIEW figures.commands AS
SELECT
    device, track.name AS context, called.* EXCLUDE (api, kind, side, context_id, unfinished, first_failure_line, source),
    hidden_share
FROM figures.called
JOIN stored.track ON track.id = context_id
LEFT JOIN figures.hidden USING (source, device)
ORDER BY total_ns DESC, position, called.name;

-- The dispatches of one kernel are added up.
CREATE VIEW figures.waves AS
SELECT
    name AS kernel, count(*) AS count, sum(instructions)::BIGINT AS instructions,
    sum(busy_cycles + stall_cycles + idle_cycles)::BIGINT AS total_cycles,
    sum(busy_cycles)::BIGINT AS issue_cycles,
    sum(stall_cycles)::BIGINT AS stall_cycles,
    sum(idle_cycles)::BIGINT AS idle_cycles
FROM stored.wave
WHERE is_selected
GROUP BY name
ORDER BY total_cycles DESC, name;

CREATE TABLE figures.stalls AS
WITH kernel AS (
    SELECT source, if(count(DISTINCT name) = 1, min(name), NULL) AS name FROM stored.wave GROUP BY source
)
SELECT
    instruction.name AS instruction, kernel.name AS kernel, code_object, address, line AS source,
    count(*) AS count,
    coalesce(sum(duration_cycles + idle_cycles), 0)::BIGINT AS total_cycles,
    sum(stall_cycles)::BIGINT AS stall_cycles,
    coalesce(sum(duration_cycles), 0)::BIGINT AS duration_cycles,
    coalesce(sum(idle_cycles), 0)::BIGINT AS idle_cycles,
    list_sort(list_distinct(
        try_cast(regexp_extract_all(string_agg(DISTINCT waits_for), '0x[0-9a-f]+') AS BIGINT[])
    )) AS waits_for
FROM stored.instruction
LEFT JOIN kernel USING (source)
WHERE stall_cycles IS NOT NULL
GROUP BY instruction.name, kernel.name, code_object, address, line
ORDER BY total_cycles DESC, address, 1, 2, 3, 5;

CREATE VIEW figures.lines AS
SELECT
    source, kernel, sum(count)::BIGINT AS instructions, sum(total_cycles)::BIGINT AS total_cycles,
    sum(duration_cycles - stall_cycles)::BIGINT AS issue_cycles,
    sum(stall_cycles)::BIGINT AS stall_cycles,
    sum(idle_cycles)::BIGINT AS idle_cycles
FROM figures.stalls
WHERE source IS NOT NULL
GROUP BY source, kernel
ORDER BY total_cycles DESC, source, kernel;

CREATE VIEW figures.unread_instructions AS
SELECT sum(instructions)::BIGINT FROM stored.wave WHERE NOT has_instructions;

-- For the picture of waiting.
CREATE VIEW figures.waiting AS
WITH shown AS (
    SELECT waits.*, step.number AS step, party.name
    FROM (FROM figures.waits WHERE is_selected UNION ALL BY NAME FROM figures.caused) AS waits
    JOIN figures.party ON party.id = waits.owner
    LEFT JOIN stored.step ON step.id = step_id
), unit AS (
    SELECT if(count(DISTINCT step) > 1, 'step', 'collective') AS unit FROM shown
)
SELECT
    unit, coalesce('rank ' || rank, name) AS who, if(unit = 'step', step, collective) AS number,
    coalesce(sum(waited_ns), 0)::BIGINT AS waited_ns, coalesce(sum(caused_ns), 0)::BIGINT AS caused_ns
FROM shown, unit
WHERE number IS NOT NULL
GROUP BY unit, who, number
ORDER BY min(rank), min(owner), number;
