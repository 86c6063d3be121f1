-- This script rebuilds the last days of dw.events, because phones deliver their events late.
-- Variables: dt, lookback (in days).

SET spark.sql.session.timeZone=Europe/Berlin;
SET spark.sql.sources.partitionOverwriteMode=dynamic;
SET bot_pattern=(?i)(bot|crawler|headless);

DECLARE OR REPLACE VARIABLE first_day DATE DEFAULT date_sub(DATE '${dt}', ${lookback});

CREATE OR REPLACE TEMPORARY FUNCTION channel_of(medium STRING, referrer_host STRING)
RETURNS STRING
RETURN CASE
         WHEN lower(medium) IN ('cpc', 'ppc') THEN 'paid'
         WHEN lower(medium) = 'email' THEN 'email'
         WHEN referrer_host LIKE ANY ('search.%', '%.find.example') THEN 'organic'
         WHEN referrer_host IS NULL OR referrer_host = 'shop.example' THEN 'direct'
         ELSE 'referral'
       END;

CACHE TABLE parsed AS
SELECT *,
       CASE
         WHEN _corrupt_record IS NOT NULL THEN 'malformed'
         WHEN nullif(trim(event_id), '') IS NULL THEN 'no id'
         WHEN event_ts IS NULL THEN 'bad timestamp'
         WHEN to_date(event_ts) > to_date(dt) THEN 'from the future'
         WHEN user_agent RLIKE '${bot_pattern}' THEN 'bot'
       END AS reason
FROM (
  SELECT e.*,
         CASE WHEN ts RLIKE '^\\d{13}$' THEN timestamp_millis(CAST(ts AS BIGINT)) ELSE try_to_timestamp(ts) END
           AS event_ts
  FROM raw.events e
  WHERE dt BETWEEN CAST(first_day AS STRING) AND '${dt}'
) arrivals;

INSERT OVERWRITE TABLE ops.rejected_events PARTITION (dt = '${dt}')
SELECT event_id, reason, left(coalesce(_corrupt_record, concat_ws(' | ', ts, user_agent)), 80)
FROM parsed
WHERE dt = '${dt}' AND reason IS NOT NULL;

-- The copies of an event differ only in the day on which they arrived.
WITH ranked AS (
  SELECT *, row_number() OVER (PARTITION BY event_id ORDER BY dt) AS copy_number
  FROM parsed
  WHERE reason IS NULL AND event_ts >= first_day
)
INSERT OVERWRITE TABLE dw.events PARTITION (event_date)
SELECT /*+ BROADCAST(x) */
       r.event_id,
       r.event_ts,
       r.anonymous_id,
       r.customer_id,
       replace(lower(trim(r.type)), '-', '_') AS event_type,
       coalesce(nullif(regexp_replace(try_parse_url(url, 'PATH'), '/+$', ''), ''), '/') AS path,
       channel_of(try_parse_url(url, 'QUERY', 'utm_medium'), try_parse_url(referrer, 'HOST')) AS channel,
       url_decode(try_parse_url(url, 'QUERY', 'utm_campaign')) AS campaign,
       CASE
         WHEN device.app_version IS NOT NULL THEN lower(device.os) || ' app ' || substring_index(device.app_version, '.', 1)
         WHEN user_agent ILIKE '%mobile%' THEN 'mobile web'
         ELSE 'desktop'
       END AS platform,
       nullif(lower(trim(props['q'])), '') AS search_term,
       map_filter(props, (k, v) -> k NOT IN ('q', 'email') AND v IS NOT NULL) AS props,
       filter(items, i -> i.qty > 0) AS items,
       datediff(r.dt, r.event_ts) AS days_late,
       to_date(r.event_ts) AS event_date
FROM ranked r
LEFT ANTI JOIN ops.erased_customers x ON x.customer_id = r.customer_id
WHERE copy_number = 1;

UNCACHE TABLE parsed;
