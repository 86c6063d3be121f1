-- This script applies the shop database's change log to dw.orders.
-- The schema of the log is inferred, so that a column which the shop adds reaches the table without a release.
-- Variables: root, dt.

SET TIME ZONE 'Europe/Berlin';

CREATE TEMPORARY VIEW order_log USING json OPTIONS (path '${root}/landing/orders/${dt}/*.json');

-- Delivery is at least once, so a change can be repeated, and an old one can come after a newer one.
CREATE TEMPORARY VIEW order_changes AS
SELECT l.* EXCEPT (newest, placed_at, discount, order_lines, delivery_note),
       IF(x.customer_id IS NULL, l.delivery_note, NULL) AS delivery_note,
       l.placed_at::TIMESTAMP AS placed_at,
       coalesce(l.discount, '0')::DECIMAL(10, 2) AS discount,
       transform(
         l.order_lines,
         o -> named_struct('sku', upper(o.sku), 'qty', int(o.qty), 'unit_price', CAST(o.unit_price AS DECIMAL(10, 2)))
       ) AS order_lines
FROM (SELECT *, row_number() OVER (PARTITION BY order_id ORDER BY lsn DESC) = 1 AS newest FROM order_log) l
LEFT JOIN ops.erased_customers x ON x.customer_id = l.customer_id
WHERE l.newest;

MERGE WITH SCHEMA EVOLUTION INTO dw.orders t
USING order_changes s
ON t.order_id = s.order_id
WHEN MATCHED AND s.lsn > t.lsn AND s.op = 'd' THEN DELETE
WHEN MATCHED AND s.lsn > t.lsn THEN UPDATE SET *
WHEN NOT MATCHED AND s.op != 'd' THEN INSERT *;

-- The shop never closes an abandoned order.
UPDATE dw.orders
SET status = 'expired'
WHERE status = 'pending' AND placed_at < TIMESTAMP '${dt} 12:00:00' - INTERVAL 2 DAYS;

CREATE TEMPORARY VIEW outstanding AS
SELECT order_id, CAST(due - paid AS DECIMAL(12, 2)) AS outstanding
FROM (
  SELECT o.order_id,
         aggregate(o.order_lines, 0::DECIMAL(12, 2), (total, o) -> (total + o.qty * o.unit_price)::DECIMAL(12, 2))
           - o.discount AS due,
         (SELECT coalesce(sum(p.amount), 0) FROM dw.payments p WHERE p.order_id = o.order_id) AS paid
  FROM dw.orders o
  WHERE o.status IN ('confirmed', 'shipped')
)
WHERE due > paid;

MERGE INTO ops.unpaid_orders t
USING outstanding s
ON t.order_id = s.order_id
WHEN MATCHED THEN UPDATE SET outstanding = s.outstanding, last_seen = DATE '${dt}'
WHEN NOT MATCHED THEN
  INSERT (order_id, outstanding, first_seen, last_seen) VALUES (s.order_id, s.outstanding, DATE '${dt}', DATE '${dt}')
WHEN NOT MATCHED BY SOURCE THEN DELETE;
