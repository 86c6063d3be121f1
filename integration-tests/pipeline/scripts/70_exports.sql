-- This script writes the files that other systems collect in the morning.
-- Variables: root, dt.

SET TIME ZONE 'Europe/Berlin';
SET out=${root}/exports;

-- Finance opens this file in a spreadsheet, so it is one sorted file with a header and decimal commas.
INSERT OVERWRITE DIRECTORY '${out}/finance/${dt}'
USING csv
OPTIONS (header 'true', sep ';', dateFormat 'dd.MM.yyyy')
SELECT /*+ REPARTITION(1) */ *
FROM (
  SELECT DATE '${dt}' AS booking_date,
         coalesce(region, 'Total') AS region,
         category,
         sum(units) AS units,
         translate(format_number(sum(net_eur), 2), ',.', '.,') AS net_eur,
         translate(format_number(sum(margin_eur), 2), ',.', '.,') AS margin_eur
  FROM mart.daily_sales
  WHERE order_date = '${dt}'
  GROUP BY region, category WITH ROLLUP
) report
SORT BY region, category NULLS LAST;

-- The mailing tool takes the whole audience each night.
INSERT OVERWRITE DIRECTORY '${out}/audience' USING json
SELECT sha2(email, 256) AS email_sha256,
       split_part(full_name, ' ', 1) AS first_name,
       named_struct('country', country, 'segment', segment, 'quartile', value_quartile) AS traits,
       split(categories, '/') AS interests,
       net_eur,
       last_active_at
FROM mart.customer_360
WHERE marketing_ok AND email IS NOT NULL;

-- The recommender still reads Hive's text format, in which NULL is \N.
INSERT OVERWRITE LOCAL DIRECTORY '${out}/top_products/${dt}'
ROW FORMAT DELIMITED FIELDS TERMINATED BY '\t'
STORED AS TEXTFILE
SELECT lpad(rank() OVER (ORDER BY c.units DESC), 3, '0') AS place, c.sku, p.title, p.subcategory, c.units
FROM (
  SELECT sku, sum(qty) AS units
  FROM dw.events LATERAL VIEW inline(items) i AS sku, qty
  WHERE event_date = '${dt}' AND event_type = 'add_to_cart'
  GROUP BY sku
  HAVING units > 1
) c
LEFT JOIN dw.products p ON c.sku = p.sku
ORDER BY c.units DESC, c.sku
LIMIT 10;
