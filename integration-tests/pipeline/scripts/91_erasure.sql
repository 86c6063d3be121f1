-- This script erases the customers who have asked for it. Their orders stay for the tax office, without free text.
-- The nightly scripts read ops.erased_customers, so that a later file does not bring a customer back.
-- Variables: root, dt.

SET TIME ZONE 'Europe/Berlin';
SET spark.sql.sources.partitionOverwriteMode=dynamic;

CREATE TEMPORARY VIEW requests
USING csv OPTIONS (path '${root}/landing/erasure/${dt}.csv', header 'true', inferSchema 'true');

INSERT INTO TABLE ops.erased_customers
SELECT customer_id, min(ticket), DATE '${dt}'
FROM requests r
WHERE verified AND NOT EXISTS (SELECT * FROM ops.erased_customers x WHERE x.customer_id = r.customer_id)
GROUP BY customer_id;

-- Delta allows no subquery in DELETE or UPDATE, so these are merges.
MERGE INTO dw.events e USING ops.erased_customers x ON e.customer_id = x.customer_id
WHEN MATCHED THEN DELETE;

MERGE INTO dw.dim_customer d USING ops.erased_customers x ON d.customer_id = x.customer_id
WHEN MATCHED THEN UPDATE SET
  full_name = '(erased)', email = NULL, address = NULL, birth_date = NULL, marketing_ok = false, row_hash = NULL;

MERGE INTO dw.orders o USING ops.erased_customers x ON o.customer_id = x.customer_id
WHEN MATCHED AND o.delivery_note IS NOT NULL THEN UPDATE SET delivery_note = NULL;

-- Sessions are plain Parquet, so the days that are affected are rewritten from a copy.
CREATE TABLE ops.tmp_sessions USING parquet AS
SELECT s.*
FROM dw.sessions s
WHERE s.session_date IN (
  SELECT session_date FROM dw.sessions LEFT SEMI JOIN ops.erased_customers USING (customer_id)
);

INSERT OVERWRITE TABLE dw.sessions PARTITION (session_date)
SELECT t.* FROM ops.tmp_sessions t LEFT ANTI JOIN ops.erased_customers x ON t.customer_id = x.customer_id;

DROP TABLE ops.tmp_sessions;
