-- These orders have no newer change.
SELECT t.* FROM dw.orders t LEFT ANTI JOIN order_changes s ON t.order_id = s.order_id AND s.lsn > t.lsn;

-- These orders are updated or inserted. They bring any column that the table lacks.
SELECT s.* FROM order_changes s LEFT ANTI JOIN dw.orders t ON t.order_id = s.order_id AND s.lsn <= t.lsn
WHERE s.op != 'd';
