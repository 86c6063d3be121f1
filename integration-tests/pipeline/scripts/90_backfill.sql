-- This script undoes a bad catalogue and restates the sales that were priced with it. It is run on demand.
-- DESCRIBE HISTORY dw.products lists the versions.
-- Variables: good_version, from_dt, to_dt.

SET TIME ZONE 'Europe/Berlin';

CREATE TABLE IF NOT EXISTS ops.restatements (
  sku STRING, wrong_cost DECIMAL(10, 2), restored_cost DECIMAL(10, 2), period STRING
) USING parquet;

INSERT INTO ops.restatements BY NAME
SELECT format_string('%s to %s', '${from_dt}', '${to_dt}') AS period,
       sku,
       good.cost_eur AS restored_cost,
       bad.cost_eur AS wrong_cost
FROM dw.products bad
FULL JOIN dw.products VERSION AS OF ${good_version} good USING (sku)
WHERE bad.cost_eur IS DISTINCT FROM good.cost_eur;

RESTORE TABLE dw.products TO VERSION AS OF ${good_version};

INSERT INTO mart.daily_sales
REPLACE WHERE order_date BETWEEN '${from_dt}' AND '${to_dt}'
SELECT region, category, count(DISTINCT order_id) AS orders, sum(qty) AS units,
       CAST(sum(net_eur) AS DECIMAL(14, 2)) AS net_eur,
       CAST(sum(net_eur - cost_eur) AS DECIMAL(14, 2)) AS margin_eur,
       order_date
FROM mart.v_sales_lines
WHERE order_date BETWEEN '${from_dt}' AND '${to_dt}'
GROUP BY order_date, region, category;
