SELECT o.* EXCEPT (delivery_note), IF(x.customer_id IS NULL, o.delivery_note, NULL) AS delivery_note
FROM dw.orders o LEFT JOIN ops.erased_customers x ON o.customer_id = x.customer_id;
