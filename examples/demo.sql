-- The job of `trift demo`: generated orders go into a Kafka topic, and two views are computed from that topic.

CREATE TABLE random_numbers (
  product_number INT,
  cents INT,
  ts TIMESTAMP(3)
) WITH (
  'connector' = 'datagen',
  'rows-per-second' = '200',
  'fields.product_number.min' = '1',
  'fields.product_number.max' = '10',
  'fields.cents.min' = '200',
  'fields.cents.max' = '900'
);

CREATE TABLE orders (
  product STRING,
  cents INT,
  ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '1' SECOND
) WITH ('connector' = 'kafka', 'topic' = 'orders', 'format' = 'json');

INSERT INTO orders
SELECT
  CASE
    WHEN product_number <= 4 THEN 'coffee'
    WHEN product_number <= 7 THEN 'tea'
    WHEN product_number <= 9 THEN 'juice'
    ELSE 'cake'
  END,
  cents,
  ts
FROM random_numbers;

CREATE MATERIALIZED VIEW product_totals AS
SELECT product, COUNT(*) AS sold, SUM(CAST(cents AS BIGINT)) AS revenue_cents
FROM orders
GROUP BY product;

CREATE MATERIALIZED VIEW sales_per_5_seconds AS
SELECT window_start, window_end, COUNT(*) AS sold, MAX(cents) AS highest_cents
FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '5' SECOND))
GROUP BY window_start, window_end;
