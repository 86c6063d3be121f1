SELECT d.* FROM dw.dim_customer d LEFT ANTI JOIN ops.erased_customers x ON d.customer_id = x.customer_id;

SELECT d.* EXCEPT (full_name, email, address, birth_date, marketing_ok, row_hash),
       '(erased)' AS full_name, NULL AS email, NULL AS address, NULL AS birth_date, false AS marketing_ok,
       NULL AS row_hash
FROM dw.dim_customer d JOIN ops.erased_customers x ON d.customer_id = x.customer_id;
