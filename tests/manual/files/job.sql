-- The job that a page means by job.sql, orders.sql or totals.sql. It never ends.
SET 'execution.checkpointing.interval' = '1 s';
CREATE TABLE orders (shop INT, cents INT) WITH (
  'connector' = 'datagen', 'rows-per-second' = '100',
  'fields.shop.min' = '1', 'fields.shop.max' = '5', 'fields.cents.min' = '1', 'fields.cents.max' = '99'
);
CREATE TABLE totals WITH ('connector' = 'blackhole') AS
SELECT shop, SUM(cents) AS total FROM orders GROUP BY shop;
