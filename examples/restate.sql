-- Generates as many bookings as the variable `rows` says. 80% are in the table and 40% arrive, and the table is restated.
CREATE TABLE IF NOT EXISTS generated AS
  SELECT id AS booking_id, concat('guest-', CAST(abs(hash(id)) % 500000 AS STRING)) AS guest,
         CAST(abs(hash(id, 2)) % 90000 / 100 AS DECIMAL(8, 2)) AS price,
         date_add(DATE '2026-03-01', CAST(id DIV 10 % 4 AS INT)) AS local_date,
         elt(CAST(1 + id DIV 40 % 3 AS INT), 'hotels', 'flights', 'cars') AS brand
  FROM range(${rows});
CREATE TABLE IF NOT EXISTS bookings PARTITIONED BY (local_date, brand) AS
  SELECT * FROM generated WHERE booking_id % 10 < 8;
CREATE TABLE IF NOT EXISTS arrivals AS SELECT * FROM generated WHERE booking_id % 10 >= 6;

INSERT OVERWRITE TABLE bookings PARTITION (`local_date`, `brand`)
  SELECT * FROM bookings UNION DISTINCT SELECT * FROM arrivals
  DISTRIBUTE BY local_date, brand, cast(round(rand()*10) as INT);

SELECT sum(copies) AS bookings, count(*) AS distinct_ids
  FROM (SELECT count(*) AS copies FROM bookings GROUP BY booking_id) ids;
