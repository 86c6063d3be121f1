-- A session ends after half an hour without an event, or at midnight in Berlin.
-- Variables: dt, lookback (in days).

set time zone 'Europe/Berlin';
set spark.sql.sources.partitionOverwriteMode = dynamic;
set spark.sql.shuffle.partitions = 4;
set gap_seconds = 1800;

use dw;

create or replace temp view numbered as
with gaps as (
    select
        *
        , unix_timestamp(event_ts) - unix_timestamp(lag(event_ts) over visit) as gap_s
    from events
    where event_date between date_add('${hivevar:dt}', -${hivevar:lookback}) and '${hivevar:dt}'
        and anonymous_id is not null
    window visit as (partition by anonymous_id, event_date order by event_ts, event_id)
)
select
    *
    , sum(case when gap_s <= ${hiveconf:gap_seconds} then 0 else 1 end) over (
        partition by anonymous_id, event_date order by event_ts, event_id
        rows between unbounded preceding and current row
    ) as session_number
    , row_number() over (partition by anonymous_id order by event_ts, event_id) as step
from gaps;

insert overwrite table sessions partition (session_date)
select
    md5(concat_ws('|', anonymous_id, event_date, session_number)) as session_id
    , anonymous_id
    , max(customer_id) as customer_id
    , min(event_ts) as started_at
    , max(event_ts) as ended_at
    , cast(max(event_ts) as long) - cast(min(event_ts) as long) as duration_s
    , count(1) as events
    , min_by(path, step) as landing_path
    , max_by(path, step) as exit_path
    , min_by(channel, step) as channel
    , min(struct(step, platform)).platform as platform
    , array_join(slice(transform(sort_array(collect_list(struct(step, event_type))), s -> s.event_type), 1, 6), ' > ')
        as journey
    , sort_array(array_distinct(flatten(collect_list(items.sku)))) as skus
    , bool_or(event_type = 'purchase') as converted
    , event_date as session_date
from numbered
group by anonymous_id, event_date, session_number
distribute by session_date;
