-- Each night, this merges the partitions of `arrivals` that are new into `bookings`.
-- `arrivals` is partitioned by the day on which a row arrived, and `bookings` by the day and the brand of the booking.
--
--   redeal sql -f merge_partitions.sql --job-key merge-2026-03-01
--
-- Run it again with the same key after any failure. It is also safe under a new key, since a merge drops duplicates.

CREATE TABLE IF NOT EXISTS bookings (booking_id bigint, guest string, price decimal(8, 2))
  PARTITIONED BY (local_date date, brand string)
  TBLPROPERTIES ('redeal.rowCountGuard' = 'true');
CREATE TABLE IF NOT EXISTS merged_arrivals (arrived date, row_count bigint, merged_at timestamp);

-- The list is fixed here, so a partition that arrives while the script runs waits for the next night.
-- Rows without a day may come at any time, so their partition is always new.
CREATE TEMPORARY TABLE new_days AS
  SELECT to_date(nullif(substring_index(`partition`, '=', -1), '__HIVE_DEFAULT_PARTITION__')) AS arrived
  FROM (SHOW PARTITIONS arrivals)
  EXCEPT SELECT arrived FROM merged_arrivals WHERE arrived IS NOT NULL;

-- A variable is a constant to the planner, so the partitions outside these bounds are not read.
DECLARE first_day, last_day DATE;
SET VAR (first_day, last_day) = (SELECT min(arrived), max(arrived) FROM new_days);
-- An empty string and NULL are one partition, so the brand is compared as it will be stored.
CREATE TEMPORARY TABLE incoming AS
  SELECT booking_id, guest, price, local_date, nullif(brand, '') AS brand, arrived
  FROM arrivals a LEFT SEMI JOIN new_days n ON a.arrived <=> n.arrived
  WHERE arrived BETWEEN first_day AND last_day OR arrived IS NULL;

DECLARE version_before = (SELECT version FROM (DESCRIBE HISTORY bookings LIMIT 1));
SET VAR (first_day, last_day) = (SELECT min(local_date), max(local_date) FROM incoming);

-- The table's guard refuses the commit if a partition would be left with fewer rows.
INSERT OVERWRITE TABLE bookings PARTITION (local_date, brand)
  SELECT b.* FROM bookings b LEFT SEMI JOIN incoming i ON b.local_date <=> i.local_date AND b.brand <=> i.brand
  WHERE b.local_date BETWEEN first_day AND last_day OR b.local_date IS NULL
  UNION DISTINCT
  SELECT booking_id, guest, price, local_date, brand FROM incoming
  DISTRIBUTE BY local_date, brand, cast(rand() * 10 AS int);

-- This compares the rows themselves. If it fails, the same DIFF without SUMMARY names them.
SELECT assert_true(count_if(missing > 0 OR doubled > 0) = 0, 'the merge has lost or doubled rows') AS checked
FROM (DIFF TABLE bookings VERSION AS OF version_before WITH bookings SUMMARY);

INSERT INTO merged_arrivals
  SELECT arrived, count(*), now() FROM incoming GROUP BY arrived;
