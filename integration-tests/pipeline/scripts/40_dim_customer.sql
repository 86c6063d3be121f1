-- This script keeps the history of customers as a type 2 dimension, with at most one new version a night.
-- Variables: root, dt.

SET TIME ZONE 'Europe/Berlin';

-- Addresses span lines, and the CRM doubles its quotes.
CREATE OR REPLACE TEMPORARY VIEW crm_file (
  customer_id BIGINT, full_name STRING, email STRING, address STRING, country STRING, segment STRING,
  birth_date STRING, newsletter STRING, updated_at TIMESTAMP
)
USING csv
OPTIONS (
  path = '${root}/landing/customers/${dt}.csv',
  header = true,
  multiLine = true,
  escape = '"',
  timestampFormat = 'yyyy-MM-dd HH:mm:ss'
);

CREATE OR REPLACE TEMPORARY VIEW crm_latest AS
SELECT customer_id,
       initcap(trim(full_name))                                                  AS full_name,
       CASE WHEN email LIKE '%_@_%' THEN lower(trim(email)) END                  AS email,
       regexp_replace(address, '\\s*\\n\\s*', ', ')                              AS address,
       decode(upper(country), 'UK', 'GB', 'D', 'DE', upper(country))             AS country,
       ifnull(segment, 'consumer')                                               AS segment,
       coalesce(try_cast(birth_date AS DATE), to_date(try_to_timestamp(birth_date, 'dd.MM.yyyy'))) AS birth_date,
       coalesce(try_cast(newsletter AS BOOLEAN), false)                          AS marketing_ok,
       updated_at
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY customer_id ORDER BY updated_at DESC) AS rn FROM crm_file) f
WHERE rn = 1
  AND customer_id NOT IN (SELECT customer_id FROM ops.erased_customers);

CREATE OR REPLACE TEMPORARY VIEW crm_changed AS
SELECT n.*, d.customer_sk AS replaces_sk
FROM (
  SELECT *, sha2(to_json(struct(full_name, email, address, country, segment, birth_date, marketing_ok)), 256) AS row_hash
  FROM crm_latest
) n
LEFT JOIN dw.dim_customer d ON d.customer_id = n.customer_id AND d.is_current
WHERE NOT (n.row_hash <=> d.row_hash)
  AND (d.valid_from IS NULL OR n.updated_at > d.valid_from);

-- A change appears twice. The copy with a key closes the old version, and the copy without one opens the new version.
MERGE INTO dw.dim_customer AS d
USING (
  SELECT replaces_sk AS merge_key, * FROM crm_changed WHERE replaces_sk IS NOT NULL
  UNION ALL
  SELECT NULL, * FROM crm_changed
) AS s
ON d.customer_sk = s.merge_key
WHEN MATCHED THEN
  UPDATE SET d.valid_to = s.updated_at, d.is_current = false
WHEN NOT MATCHED THEN
  INSERT (customer_sk, customer_id, full_name, email, address, country, segment, birth_date, marketing_ok, row_hash,
          valid_from, valid_to, is_current)
  VALUES (xxhash64(s.customer_id, s.updated_at), s.customer_id, s.full_name, s.email, s.address, s.country, s.segment,
          s.birth_date, s.marketing_ok, s.row_hash, s.updated_at, TIMESTAMP '9999-12-31 00:00:00', true);
