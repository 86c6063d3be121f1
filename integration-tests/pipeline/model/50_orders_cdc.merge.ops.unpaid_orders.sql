-- Exactly the orders of the source remain, and those that were there before keep their first day.
SELECT s.order_id, s.outstanding, coalesce(t.first_seen, DATE '${dt}') AS first_seen, DATE '${dt}' AS last_seen
FROM outstanding s LEFT JOIN ops.unpaid_orders t ON t.order_id = s.order_id;
