-- This script creates the web shop's warehouse. It is safe to run again.
-- Usage: spark-sql -f 00_setup.sql --hivevar root=...

CREATE DATABASE IF NOT EXISTS raw COMMENT 'Files as they were delivered';
CREATE DATABASE IF NOT EXISTS dw COMMENT 'Cleaned facts and dimensions' WITH DBPROPERTIES ('team' = 'data-eng');
CREATE SCHEMA IF NOT EXISTS mart;
CREATE SCHEMA IF NOT EXISTS ops;

-- In raw, dt is the day on which a file arrived, not the day of its events.
CREATE TABLE IF NOT EXISTS raw.events (
  event_id        STRING,
  ts              STRING COMMENT 'ISO 8601, local time from the old app, or epoch milliseconds',
  anonymous_id    STRING,
  customer_id     BIGINT,
  `type`          STRING,
  url             STRING,
  referrer        STRING,
  user_agent      STRING,
  device          STRUCT<os: STRING, app_version: STRING>,
  props           MAP<STRING, STRING>,
  items           ARRAY<STRUCT<sku: STRING, qty: INT>>,
  _corrupt_record STRING,
  dt              STRING
)
USING json
OPTIONS (mode 'PERMISSIVE')
PARTITIONED BY (dt)
LOCATION '${root}/landing/events';

CREATE EXTERNAL TABLE IF NOT EXISTS raw.payments (
  payment_id   STRING,
  order_id     BIGINT,
  kind         STRING COMMENT 'CAPTURE or REFUND',
  method       STRING,
  amount_minor BIGINT,
  paid_at      STRING COMMENT 'dd.MM.yyyy HH:mm:ss in UTC',
  detail       STRING
)
COMMENT 'Settlement files from the payment provider'
PARTITIONED BY (dt STRING)
ROW FORMAT DELIMITED FIELDS TERMINATED BY '|' LINES TERMINATED BY '\n'
STORED AS TEXTFILE
LOCATION '${root}/landing/payments';

CREATE TABLE IF NOT EXISTS dw.countries (
  country CHAR(2), name VARCHAR(40), region STRING, vat_rate DECIMAL(4, 3)
) USING parquet;

INSERT OVERWRITE dw.countries VALUES
  ('DE', 'Deutschland', 'DACH', 0.19), ('AT', 'Österreich', 'DACH', 0.2), ('CH', 'Schweiz', 'DACH', 0.081),
  ('FR', 'France', 'West', 0.2), ('GB', 'United Kingdom', 'West', 0.2), ('PL', 'Polska', 'East', 0.23);

CREATE TABLE IF NOT EXISTS dw.fx_rates (
  rate_date DATE NOT NULL,
  currency  STRING NOT NULL,
  per_eur   DECIMAL(12, 6)
) USING delta;

CREATE TABLE IF NOT EXISTS dw.events (
  event_id     STRING NOT NULL,
  event_ts     TIMESTAMP,
  anonymous_id STRING,
  customer_id  BIGINT,
  event_type   STRING,
  path         STRING,
  channel      STRING,
  campaign     STRING,
  platform     STRING,
  search_term  STRING,
  props        MAP<STRING, STRING>,
  items        ARRAY<STRUCT<sku: STRING, qty: INT>>,
  days_late    INT,
  event_date   DATE COMMENT 'The day in Berlin'
)
USING delta
PARTITIONED BY (event_date)
COMMENT 'One row for each event; bots are left out'
TBLPROPERTIES ('delta.logRetentionDuration' = 'interval 30 days');

CREATE TABLE IF NOT EXISTS dw.sessions (
  session_id   STRING,
  anonymous_id STRING,
  customer_id  BIGINT,
  started_at   TIMESTAMP,
  ended_at     TIMESTAMP,
  duration_s   INT,
  events       INT,
  landing_path STRING,
  exit_path    STRING,
  channel      STRING,
  platform     STRING,
  journey      STRING,
  skus         ARRAY<STRING>,
  converted    BOOLEAN,
  session_date DATE
)
USING parquet
PARTITIONED BY (session_date)
CLUSTERED BY (anonymous_id) INTO 2 BUCKETS;

CREATE TABLE IF NOT EXISTS dw.dim_customer (
  customer_sk  BIGINT NOT NULL,
  customer_id  BIGINT NOT NULL,
  full_name    STRING,
  email        STRING,
  address      STRING,
  country      STRING,
  segment      STRING,
  birth_date   DATE,
  marketing_ok BOOLEAN,
  row_hash     STRING,
  valid_from   TIMESTAMP,
  valid_to     TIMESTAMP COMMENT 'Exclusive; the current row ends on 9999-12-31',
  is_current   BOOLEAN
) USING delta;

CREATE TABLE IF NOT EXISTS dw.orders (
  order_id      BIGINT NOT NULL,
  customer_id   BIGINT,
  status        STRING,
  currency      STRING,
  ship_country  STRING,
  delivery_note STRING,
  placed_at     TIMESTAMP,
  discount      DECIMAL(10, 2),
  order_lines   ARRAY<STRUCT<sku: STRING, qty: INT, unit_price: DECIMAL(10, 2)>>,
  op            STRING,
  lsn           BIGINT COMMENT 'The position of the last change in the log of the shop database'
)
USING delta
TBLPROPERTIES ('delta.enableDeletionVectors' = 'true', 'delta.enableChangeDataFeed' = 'true');

CREATE TABLE IF NOT EXISTS dw.payments (
  payment_id STRING, order_id BIGINT, method STRING, amount DECIMAL(12,2), paid_at TIMESTAMP, card_last4 STRING,
  risk_score SMALLINT
)
PARTITIONED BY (dt STRING)
STORED AS PARQUET
TBLPROPERTIES ('parquet.compression'='SNAPPY');

CREATE TABLE IF NOT EXISTS mart.daily_sales (
  region STRING, category STRING, orders BIGINT, units BIGINT, net_eur DECIMAL(14, 2), margin_eur DECIMAL(14, 2),
  order_date DATE
) USING delta PARTITIONED BY (order_date);

CREATE TABLE IF NOT EXISTS mart.traffic_hourly (
  local_hour STRING, platform STRING, events BIGINT, visitors BIGINT
) PARTITIONED BY (dt STRING) STORED AS PARQUET;

CREATE TABLE IF NOT EXISTS mart.search_terms (
  term STRING, searches BIGINT, no_results BIGINT
) PARTITIONED BY (dt STRING) STORED AS PARQUET;

CREATE TABLE IF NOT EXISTS ops.rejected_events (event_id STRING, reason STRING, evidence STRING)
PARTITIONED BY (dt STRING) STORED AS ORC;

CREATE TABLE IF NOT EXISTS ops.unpaid_orders (
  order_id BIGINT, outstanding DECIMAL(12, 2), first_seen DATE, last_seen DATE
) USING delta;

CREATE TABLE IF NOT EXISTS ops.check_results (
  check_name STRING, severity STRING, observed DECIMAL(18, 4), passed BOOLEAN, run_date DATE
) USING delta PARTITIONED BY (run_date);

CREATE TABLE IF NOT EXISTS ops.erased_customers (customer_id BIGINT, ticket STRING, erased_on DATE) USING delta;

CREATE OR REPLACE FUNCTION dw.net_of_vat(gross DECIMAL(14, 2), rate DECIMAL(4, 3))
RETURNS DECIMAL(14, 2)
COMMENT 'Takes VAT off a price. A country without a rate is an export, which has no VAT.'
RETURN round(gross / (1 + coalesce(rate, 0)), 2);
