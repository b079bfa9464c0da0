"""The store's tables and views, as the migrations that make them. docs/store.md explains them.

A released migration never changes. To alter the schema, add one and point `is_current` at it. The
first one after a release also raises `VERSION`.
"""

import sqlite3
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlite_utils import Database

APPLICATION_ID = int.from_bytes(b"TAPE")
VERSION = 2

_INITIAL = """
create table tapes (
    id integer primary key,
    name text not null unique,
    created_at text not null,
    touched_at text not null,
    calls integer not null default 0,
    failures integer not null default 0,
    input_tokens integer,
    output_tokens integer,
    cost_usd real,
    unpriced integer not null default 0,
    lost integer not null default 0,
    mock integer not null default 0,
    owner text,
    about text not null default '{}'
);
create index tapes_by_time on tapes (touched_at);

create table call_rows (
    id integer primary key autoincrement,
    tape_id integer not null references tapes,
    conversation integer,
    parent integer,
    retry_of integer,
    started_at text not null,
    method text not null,
    path text not null,
    dialect text,
    model text,
    source text not null,
    stream integer not null,
    status integer,
    outcome text not null,
    ttft_ms real,
    duration_ms real,
    longest_gap_ms real,
    chunks integer not null default 0,
    input_tokens integer,
    output_tokens integer,
    cached_tokens integer,
    reasoning_tokens integer,
    cost_usd real,
    refetch integer not null default 0,
    finish_reason text,
    error text,
    injections text not null default '[]',
    response_id text,
    ending text,
    cause text,
    recorder text
);
create index calls_by_tape on call_rows (tape_id);
create index calls_by_conversation on call_rows (conversation);
create index calls_in_flight on call_rows (recorder) where recorder is not null;

create table pieces (
    id integer primary key,
    digest blob not null unique,
    data blob not null
);
create table nodes (
    id integer primary key,
    parent integer not null,
    piece integer not null references pieces,
    unique (piece, parent)
);
create table requests (
    call_id integer primary key references call_rows,
    target text not null,
    url text not null,
    headers text not null,
    envelope integer not null,
    history integer not null,
    history_at integer not null
);
create table responses (
    call_id integer not null references call_rows,
    original integer not null,
    part integer not null,
    status integer not null,
    reason text not null,
    headers text not null,
    headers_us integer not null,
    opaque integer not null,
    timing text not null,
    body blob not null,
    unique (call_id, original, part)
);

create table message_rows (
    id integer primary key,
    digest blob not null unique,
    role text not null,
    tool_name text,
    tool_call_id text,
    text text not null
);
create table mentions (
    call_id integer not null references call_rows,
    side text not null,
    position integer not null,
    message_id integer not null references message_rows,
    primary key (call_id, side, position)
) without rowid;
create index mentions_by_message on mentions (message_id);
create virtual table message_index using fts5 (
    words, content='', columnsize=0, tokenize='unicode61 remove_diacritics 2'
);

create table marks (
    id integer primary key,
    tape_id integer not null references tapes,
    at text not null,
    name text not null,
    data text not null
);
create index marks_by_tape on marks (tape_id);

create table upkeep (prunes integer not null);
insert into upkeep values (0);

create view calls as
select c.id, t.name as tape, conversation, parent, retry_of, started_at, method, path, dialect,
    model, source, stream, status, outcome, ttft_ms, duration_ms, longest_gap_ms, chunks,
    c.input_tokens, c.output_tokens, cached_tokens, reasoning_tokens, c.cost_usd, refetch,
    finish_reason, error,
    (select json_group_array(json_extract(value, '$.rule')) from json_each(injections)) as faults,
    injections
from call_rows c join tapes t on t.id = c.tape_id;

create view messages as
select call_id, t.name as tape, conversation, side, position, role, tool_name, tool_call_id, text
from mentions
join message_rows m on m.id = message_id
join call_rows c on c.id = call_id
join tapes t on t.id = c.tape_id;

create view tool_calls as
select call_id, tape, conversation, tool_call_id as id, tool_name as name, text as arguments, (
    select text from messages result
    where result.conversation = asked.conversation and result.call_id > asked.call_id
        and result.role = 'tool'
        and coalesce(result.tool_call_id = asked.tool_call_id, result.tool_name = asked.tool_name)
    order by result.call_id, result.position limit 1
) as result
from messages asked where role = 'tool_call' and side = 'response';

create view chunks as
select call_id, part + key + 1 as number, json_extract(value, '$[0]') / 1000.0 as at_ms,
    json_extract(value, '$[1]') as size
from responses, json_each(timing) where not original
"""

_KINDS_FORWARDS_AND_PAIRS = """
alter table call_rows add column kind text not null default 'model';
update call_rows set kind = iif(dialect is null, 'other', 'embedding')
where dialect is null or dialect = 'embeddings';

alter table call_rows add column recorded_cost_usd real;

create table forwarded (
    call_id integer primary key references call_rows,
    envelope integer not null,
    history integer not null,
    history_at integer not null
);

create table tool_results (
    call_id integer not null references call_rows,
    position integer not null,
    result_call integer not null references call_rows,
    message_id integer not null references message_rows,
    primary key (call_id, position) on conflict ignore
) without rowid;

-- Version 1 did not store which result answers which call, so its rows are paired here, once: by
-- id, and otherwise by order among the calls of one tool, or among all calls if results have no name.
create temp table old_parts as
select call_id, conversation, parent, role, position, message_id, tool_name, tool_call_id,
    row_number() over (partition by call_id, role, tool_name order by position) as nth_of_tool,
    row_number() over (partition by call_id, role order by position) as nth
from mentions join message_rows m on m.id = message_id join call_rows c on c.id = call_id
where role = iif(side = 'response', 'tool_call', 'tool');
create index temp.old_parts_by_id on old_parts (conversation, tool_call_id, role, call_id);
create index temp.old_parts_by_call on old_parts (call_id, role);
insert into tool_results
select asked.call_id, asked.position, result.call_id, result.message_id
from old_parts result cross join old_parts asked on asked.rowid = (
    select rowid from old_parts
    where conversation = result.conversation and tool_call_id = result.tool_call_id
        and role = 'tool_call' and call_id < result.call_id
    order by call_id desc, position limit 1)
where result.role = 'tool' order by result.call_id, result.position;
insert into tool_results
select asked.call_id, asked.position, result.call_id, result.message_id
from old_parts result cross join old_parts asked
    on asked.call_id = result.parent and asked.role = 'tool_call'
where result.role = 'tool' and (asked.tool_call_id is null or result.tool_call_id is null)
    and iif(result.tool_name is null, asked.nth = result.nth,
        asked.tool_name = result.tool_name and asked.nth_of_tool = result.nth_of_tool)
order by result.call_id, result.position;
drop table temp.old_parts;

drop view tool_calls;
create view tool_calls as
select asked.call_id, tape, conversation, asked.tool_call_id as id, asked.tool_name as name,
    asked.text as arguments, result.text as result
from messages asked
left join tool_results paired using (call_id, position)
left join message_rows result on result.id = paired.message_id
where asked.role = 'tool_call' and side = 'response';

drop view calls;
create view calls as
select c.id, t.name as tape, conversation, parent, retry_of, started_at, method, path, dialect,
    model, source, stream, status, outcome, ttft_ms, duration_ms, longest_gap_ms, chunks,
    c.input_tokens, c.output_tokens, cached_tokens, reasoning_tokens, c.cost_usd, refetch,
    finish_reason, error,
    (select json_group_array(json_extract(value, '$.rule')) from json_each(injections)) as faults,
    injections, kind, iif(source = 'replay', recorded_cost_usd, c.cost_usd) as recorded_cost_usd
from call_rows c join tapes t on t.id = c.tape_id
"""

_TOOLS_AND_COSTS = """
alter table call_rows add column tool text;
alter table call_rows add column server text;
alter table call_rows add column caused_by integer;
alter table call_rows add column caused_by_position integer;
create index calls_by_cause on call_rows (caused_by) where caused_by is not null;
create index calls_to_tools on call_rows (tape_id, tool, server) where server is not null;

create view tool_runs as
select c.id as call_id, t.name as tape, tool as name, server, dialect as protocol, started_at,
    duration_ms, outcome, source, caused_by, caused_by_position,
    (select tool_call_id from (
        select tool_call_id, row_number() over (order by position) - 1 as nth
        from mentions join message_rows m on m.id = message_id
        where call_id = c.caused_by and side = 'response' and role = 'tool_call'
    ) where nth = c.caused_by_position) as tool_call_id,
    (select text from mentions join message_rows m on m.id = message_id
        where call_id = c.id and side = 'request') as arguments,
    (select text from mentions join message_rows m on m.id = message_id
        where call_id = c.id and side = 'response') as result
from call_rows c join tapes t on t.id = c.tape_id where kind = 'tool';

alter table call_rows add column cache_write_tokens integer;
alter table call_rows add column unpriced_parts text not null default '[]';
alter table call_rows add column replays_mock integer not null default 0;

alter table tapes add column mock_requests integer not null default 0;
alter table tapes add column real_requests integer not null default 0;
alter table tapes add column mock_input_tokens integer;
alter table tapes add column mock_output_tokens integer;
update tapes set (real_requests, input_tokens, output_tokens) = (
    select count(*), cast(sum(iif(refetch, null, input_tokens + 0.0)) as integer),
        cast(sum(iif(refetch, null, output_tokens + 0.0)) as integer)
    from call_rows
    where tape_id = tapes.id and source != 'mock' and server is null and outcome != 'in_flight');
update tapes set (mock_requests, mock_input_tokens, mock_output_tokens) = (
    select count(*), cast(sum(iif(refetch, null, input_tokens + 0.0)) as integer),
        cast(sum(iif(refetch, null, output_tokens + 0.0)) as integer)
    from call_rows
    where tape_id = tapes.id and source = 'mock' and server is null and outcome != 'in_flight')
where mock;

drop view calls;
create view calls as
select c.id, t.name as tape, conversation, parent, retry_of, started_at, method, path, dialect,
    model, source, stream, status, outcome, ttft_ms, duration_ms, longest_gap_ms, chunks,
    c.input_tokens, c.output_tokens, cached_tokens, reasoning_tokens, c.cost_usd, refetch,
    finish_reason, error,
    (select json_group_array(json_extract(value, '$.rule')) from json_each(injections)) as faults,
    injections, kind, iif(source = 'replay', recorded_cost_usd, c.cost_usd) as recorded_cost_usd,
    tool, server, caused_by, caused_by_position, cache_write_tokens, unpriced_parts,
    replays_mock
from call_rows c join tapes t on t.id = c.tape_id
"""

_OPEN_TAPES_AND_USAGE = """
alter table tapes add column last_recorder text;

create index calls_without_usage on call_rows (tape_id, input_tokens, source, replays_mock)
where input_tokens is null and output_tokens is null and kind in ('model', 'embedding')
    and status = 200 and outcome != 'in_flight' and not refetch
"""

_MIGRATIONS = {
    "m001_initial": _INITIAL,
    "m002_kinds_forwards_and_pairs": _KINDS_FORWARDS_AND_PAIRS,
    "m003_tools_and_costs": _TOOLS_AND_COSTS,
    "m004_open_tapes_and_usage": _OPEN_TAPES_AND_USAGE,
}


def is_current(connection: sqlite3.Connection) -> bool:
    """Return whether the store has had every migration. A version may consist of several."""
    query = "select 1 from pragma_table_info('tapes') where name = 'last_recorder'"
    return connection.execute(query).fetchone() is not None


def migrate(connection: sqlite3.Connection) -> None:
    """Bring the store up to `VERSION`, inside the caller's transaction."""
    from sqlite_utils import Database, Migrations

    migrations = Migrations("tapdeck")
    for name, script in _MIGRATIONS.items():

        @migrations(name=name)
        def run(db: "Database", script: str = script) -> None:
            for statement in script.split(";"):
                db.execute(statement)

    migrations.apply(Database(connection, execute_plugins=False))
    connection.execute(f"pragma application_id = {APPLICATION_ID}")
    connection.execute(f"pragma user_version = {VERSION}")
