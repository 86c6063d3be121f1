SELECT e.* FROM dw.events e LEFT ANTI JOIN ops.erased_customers x ON e.customer_id = x.customer_id;
