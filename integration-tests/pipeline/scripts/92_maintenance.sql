-- This script runs once a week, after the nightly scripts.
-- Variables: dt, expired_dt (the last day that is no longer kept).

SET TIME ZONE 'Europe/Berlin';

DROP TABLE IF EXISTS mart.weekly_regions;

CREATE TABLE mart.weekly_regions USING parquet AS
SELECT *
FROM (
  SELECT trunc(order_date, 'WEEK') AS week_start, weekofyear(order_date) AS iso_week, category, region, net_eur
  FROM mart.daily_sales
)
PIVOT (sum(net_eur) FOR region IN ('DACH' AS dach, 'West' AS west, 'East' AS east, 'Export' AS export));

-- The files of an external table stay when its partition is dropped. The bucket's own rules expire them.
ALTER TABLE raw.events DROP IF EXISTS PARTITION (dt = '${expired_dt}');
ALTER TABLE ops.rejected_events DROP IF EXISTS PARTITION (dt = '${expired_dt}');
DELETE FROM ops.check_results WHERE run_date <= '${expired_dt}' AND passed;

OPTIMIZE dw.events WHERE event_date > '${expired_dt}' ZORDER BY (anonymous_id);
OPTIMIZE dw.orders;
VACUUM dw.events RETAIN 168 HOURS;
VACUUM dw.dim_customer;

ANALYZE TABLE dw.payments PARTITION (dt) COMPUTE STATISTICS;
ANALYZE TABLE mart.customer_360 COMPUTE STATISTICS FOR COLUMNS customer_id, country;
ALTER TABLE dw.sessions SET TBLPROPERTIES ('last_maintenance' = '${dt}');
