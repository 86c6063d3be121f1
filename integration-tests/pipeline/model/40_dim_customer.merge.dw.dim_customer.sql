-- These versions are not replaced.
SELECT d.* FROM dw.dim_customer d LEFT ANTI JOIN crm_changed s ON d.customer_sk = s.replaces_sk;

-- These versions are closed.
SELECT d.* EXCEPT (valid_to, is_current), s.updated_at AS valid_to, false AS is_current
FROM dw.dim_customer d JOIN crm_changed s ON d.customer_sk = s.replaces_sk;

-- These versions are opened.
SELECT * EXCEPT (replaces_sk, updated_at),
       xxhash64(customer_id, updated_at) AS customer_sk,
       updated_at AS valid_from,
       TIMESTAMP '9999-12-31 00:00:00' AS valid_to,
       true AS is_current
FROM crm_changed;
