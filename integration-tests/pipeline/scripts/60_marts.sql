-- This script builds the tables and views that the dashboards read.
-- Variables: dt.

SET TIME ZONE 'Europe/Berlin';
SET spark.sql.sources.partitionOverwriteMode=dynamic;
SET hive.exec.dynamic.partition.mode=nonstrict;
SET spark.sql.autoBroadcastJoinThreshold=50MB;

-- No rates are published at weekends, so the last known rate holds.
CREATE OR REPLACE VIEW dw.v_fx_daily (rate_date, currency, per_eur COMMENT 'Carried forward over gaps') AS
WITH days AS (SELECT explode(sequence(min(rate_date), max(rate_date), INTERVAL 1 DAY)) AS rate_date FROM dw.fx_rates)
SELECT rate_date, currency,
       last_value(per_eur) IGNORE NULLS OVER (PARTITION BY currency ORDER BY rate_date) AS latest_rate
FROM days
CROSS JOIN (SELECT DISTINCT currency FROM dw.fx_rates) currencies
LEFT JOIN dw.fx_rates USING (rate_date, currency);

CREATE OR REPLACE VIEW mart.v_sales_lines
COMMENT 'Order lines in euros without VAT, before the discount on the order'
AS
WITH sold AS (
  SELECT o.order_id, o.customer_id, o.placed_at, to_date(o.placed_at) AS order_date, o.currency, o.ship_country,
         pos + 1 AS line_number, item.sku, item.qty, item.qty * item.unit_price AS gross
  FROM dw.orders o
  LATERAL VIEW posexplode(o.order_lines) l AS pos, item
  WHERE o.status NOT IN ('cancelled', 'expired')
)
SELECT /*+ BROADCAST(p, c) */
       s.order_id, s.line_number, s.customer_id, s.placed_at, s.order_date, s.sku, s.qty,
       nvl(c.region, 'Export') AS region,
       nvl(p.category, 'Unknown') AS category,
       dw.net_of_vat(CAST(s.gross / fx.per_eur AS DECIMAL(14, 2)), c.vat_rate) AS net_eur,
       s.qty * p.cost_eur AS cost_eur
FROM sold s
JOIN dw.v_fx_daily fx ON fx.currency = s.currency AND fx.rate_date = s.order_date
LEFT JOIN dw.products p ON p.sku = s.sku
LEFT JOIN dw.countries c ON c.country = s.ship_country;

CACHE LAZY TABLE sales OPTIONS ('storageLevel' 'MEMORY_AND_DISK') AS SELECT * FROM mart.v_sales_lines;

-- Finance treats a day as closed after three nights.
INSERT OVERWRITE mart.daily_sales
SELECT region, category, count(DISTINCT order_id), sum(qty), sum(net_eur), sum(net_eur - cost_eur), order_date
FROM sales
WHERE order_date > DATE '${dt}' - 3
GROUP BY order_date, region, category;

-- The hour carries its offset, because one night in October has 02:00 twice.
FROM (
  SELECT *, date_format(event_date, 'yyyy-MM-dd') AS event_day
  FROM dw.events
  WHERE event_date >= date_sub('${dt}', 2)
) e
INSERT OVERWRITE TABLE mart.traffic_hourly PARTITION (dt)
  SELECT date_format(event_ts, 'HH:00XXX'), platform, count(*), count(DISTINCT anonymous_id), event_day
  GROUP BY date_format(event_ts, 'HH:00XXX'), platform, event_day
INSERT OVERWRITE TABLE mart.search_terms PARTITION (dt = '${dt}')
  SELECT search_term, count(*), sum(IF(props['results'] = '0', 1, 0))
  WHERE event_day = '${dt}' AND search_term IS NOT NULL
  GROUP BY search_term;

CREATE OR REPLACE TABLE mart.funnel USING delta AS
SELECT session_date,
       IF(grouping(channel) = 1, '(all)', channel) AS channel,
       count(*) AS sessions,
       count_if(events = 1) AS bounces,
       count(*) FILTER (WHERE size(skus) > 0) AS with_cart,
       CAST(100.0 * count_if(converted) / count(*) AS DECIMAL(5, 2)) AS conversion_pct,
       CAST(percentile(duration_s, 0.5) AS DECIMAL(8, 1)) AS median_duration_s
FROM dw.sessions
GROUP BY GROUPING SETS ((session_date, channel), (session_date));

-- The customer table is built beside the live one and then swapped in. Yesterday's table stays as a fallback.
DROP TABLE IF EXISTS mart.customer_360_new;

CREATE TABLE mart.customer_360_new STORED AS PARQUET AS
WITH spend AS (
  SELECT customer_id, count(DISTINCT order_id) AS orders, sum(net_eur) AS net_eur, max(placed_at) AS last_order_at,
         concat_ws('/', sort_array(collect_set(category))) AS categories
  FROM sales
  GROUP BY 1
), visits AS (
  SELECT customer_id, count(*) AS sessions, max(ended_at) AS last_seen_at
  FROM dw.sessions
  GROUP BY ALL
)
SELECT c.customer_id, c.full_name, c.email, c.country, c.segment, c.marketing_ok,
       floor(months_between(DATE '${dt}', c.birth_date) / 12) AS age,
       coalesce(s.orders, 0) AS orders,
       coalesce(s.net_eur, 0) AS net_eur,
       round(s.net_eur / nullif(s.orders, 0), 2) AS average_order_eur,
       s.categories,
       coalesce(v.sessions, 0) AS sessions,
       greatest(s.last_order_at, v.last_seen_at) AS last_active_at,
       timestampdiff(HOUR, last_active_at, TIMESTAMP '${dt} 23:59:59') AS idle_hours,
       ntile(4) OVER (ORDER BY s.net_eur DESC NULLS LAST, c.customer_id) AS value_quartile
FROM dw.dim_customer c
LEFT OUTER JOIN spend s ON s.customer_id = c.customer_id
LEFT OUTER JOIN visits v ON v.customer_id = c.customer_id
WHERE c.is_current;

CREATE TABLE IF NOT EXISTS mart.customer_360 LIKE mart.customer_360_new;
DROP TABLE IF EXISTS mart.customer_360_old PURGE;
ALTER TABLE mart.customer_360 RENAME TO mart.customer_360_old;
ALTER TABLE mart.customer_360_new RENAME TO mart.customer_360;

-- A sale counts for the segment in which the customer was at the time.
CREATE VIEW IF NOT EXISTS mart.v_segment_trend AS
SELECT segment, order_date, net_eur,
       sum(net_eur) OVER (
         PARTITION BY segment ORDER BY order_date RANGE BETWEEN 2 PRECEDING AND CURRENT ROW
       ) AS net_eur_3d,
       round(100 * try_divide(net_eur, sum(net_eur) OVER (PARTITION BY order_date)), 1) AS share_pct
FROM (
  SELECT coalesce(d.segment, 'guest') AS segment, l.order_date, sum(l.net_eur) AS net_eur
  FROM mart.v_sales_lines l
  LEFT JOIN dw.dim_customer d
    ON d.customer_id = l.customer_id AND l.placed_at >= d.valid_from AND l.placed_at < d.valid_to
  GROUP BY 1, 2
) daily;
