-- This script records the night's checks, and fails if a check of severity "error" does.
-- Variables: dt.

SET TIME ZONE 'Europe/Berlin';

DECLARE arrived BIGINT;
SET VAR arrived = (SELECT count(*) FROM raw.events WHERE dt = '${dt}');

INSERT OVERWRITE ops.check_results PARTITION (run_date = '${dt}')
WITH limits AS (
  SELECT * FROM VALUES
    ('duplicate events', 'error', 0),
    ('events outside sessions', 'error', 0),
    ('gaps in customer history', 'error', 0),
    ('rejected share', 'warning', 0.08),
    ('payments without an order', 'warning', 0),
    ('unknown products', 'warning', 0),
    ('loss-making groups', 'warning', 2)
  AS t (check_name, severity, at_most)
), measured (check_name, observed) AS (
  SELECT 'duplicate events', count(*) - count(DISTINCT event_id) FROM dw.events
  UNION ALL
  SELECT 'events outside sessions',
         abs((SELECT count(anonymous_id) FROM dw.events WHERE event_date = '${dt}')
           - (SELECT sum(events) FROM dw.sessions WHERE session_date = '${dt}'))
  UNION ALL
  SELECT 'gaps in customer history', count_if(valid_to IS DISTINCT FROM nvl(next_from, TIMESTAMP '9999-12-31'))
  FROM (
    SELECT valid_to, lead(valid_from) OVER (PARTITION BY customer_id ORDER BY valid_from) AS next_from
    FROM dw.dim_customer
  )
  UNION ALL
  SELECT 'rejected share', CAST(count(*) * 1.0 / arrived AS DECIMAL(8, 4)) FROM ops.rejected_events WHERE dt = '${dt}'
  UNION ALL
  SELECT 'payments without an order', count(*)
  FROM dw.payments p ANTI JOIN dw.orders o ON o.order_id = p.order_id
  UNION ALL
  SELECT 'unknown products', count(*)
  FROM (SELECT explode(order_lines.sku) FROM dw.orders EXCEPT SELECT sku FROM dw.products)
  UNION ALL
  SELECT 'loss-making groups', count(*) FROM mart.daily_sales WHERE order_date = '${dt}' AND margin_eur < 0
)
SELECT check_name, severity, observed, observed <= at_most AS passed
FROM limits JOIN measured USING (check_name);

-- This query is for the scheduler's log.
SELECT check_name, severity, observed FROM ops.check_results WHERE run_date = '${dt}' AND NOT passed ORDER BY 1;

SELECT assert_true(every(passed), 'A check failed on ${dt}; see ops.check_results.')
FROM ops.check_results
WHERE run_date = '${dt}' AND severity = 'error';
