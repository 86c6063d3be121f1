SELECT * EXCEPT (status),
       IF(status = 'pending' AND placed_at < TIMESTAMP '${dt} 12:00:00' - INTERVAL 2 DAYS, 'expired', status) AS status
FROM dw.orders;
