-- This script registers the night's files and loads the small feeds.
-- Variables: root, dt.

SET TIME ZONE 'Europe/Berlin';

ALTER TABLE raw.events ADD IF NOT EXISTS PARTITION (dt = '${dt}') LOCATION '${root}/landing/events/dt=${dt}';
MSCK REPAIR TABLE raw.payments;

-- The provider repeats a line when it retries, sometimes in the next day's file.
INSERT OVERWRITE TABLE dw.payments PARTITION (dt = '${dt}')
SELECT DISTINCT
       p.payment_id,
       p.order_id,
       nvl(lower(trim(p.method)), 'unknown'),
       IF(p.kind = 'REFUND', -1, 1) * CAST(p.amount_minor AS DECIMAL(14, 0)) / 100,
       to_timestamp(concat(p.paid_at, ' Z'), 'dd.MM.yyyy HH:mm:ss X'),
       get_json_object(p.detail, '$.card.last4'),
       CAST(get_json_object(p.detail, '$.risk') AS SMALLINT)
FROM raw.payments p
WHERE p.dt = '${dt}'
  AND p.amount_minor IS NOT NULL
  AND NOT EXISTS (SELECT 1 FROM raw.payments e WHERE e.dt < '${dt}' AND e.payment_id = p.payment_id);

/* The catalogue is a full export from the ERP system, with semicolons and decimal commas. */
CREATE TEMPORARY VIEW products_file
USING csv
OPTIONS (path '${root}/landing/products/${dt}.csv', header 'true', sep ';', encoding 'ISO-8859-1');

CREATE OR REPLACE TABLE dw.products
USING delta
COMMENT 'The catalogue; earlier nights are earlier versions'
AS
SELECT upper(trim(`Artikel-Nr`))                                           AS sku,
       regexp_replace(trim(Bezeichnung), '\\s+', ' ')                      AS title,
       coalesce(initcap(split(Warengruppe, ' > ')[0]), 'Other')            AS category,
       try_element_at(split(Warengruppe, ' > '), 2)                        AS subcategory,
       CAST(translate(`EK Preis`, ',.', '.') AS DECIMAL(10, 2))            AS cost_eur,
       array_sort(array_remove(split(lower(nvl(Tags, '')), ', *'), ''))    AS tags,
       Aktiv = 'J'                                                         AS is_active
FROM products_file;

CREATE TEMPORARY VIEW fx_file (rate_date DATE, currency STRING, per_eur DECIMAL(12, 6))
USING csv
OPTIONS (path '${root}/landing/fx/${dt}.csv', header 'true', nullValue 'N/A', comment '#');

DELETE FROM dw.fx_rates WHERE rate_date = '${dt}';

INSERT INTO dw.fx_rates (currency, rate_date, per_eur)
SELECT currency, rate_date, per_eur FROM fx_file
UNION ALL
SELECT 'EUR', DATE '${dt}', 1;
