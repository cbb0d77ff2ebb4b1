-- Reads what `trift generate orders` writes. Add a view and save the file: the others keep their state.

CREATE TABLE orders (
  customer BIGINT,
  city STRING,
  product STRING,
  quantity BIGINT,
  cents BIGINT,
  ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '2' SECOND
) WITH ('connector' = 'kafka', 'topic' = 'orders', 'format' = 'json');

CREATE MATERIALIZED VIEW product_totals AS
SELECT product, SUM(quantity) AS sold, SUM(cents) AS revenue_cents
FROM orders
GROUP BY product;

CREATE MATERIALIZED VIEW city_sales_per_minute AS
SELECT city, window_start, COUNT(*) AS sales, SUM(cents) AS revenue_cents
FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
GROUP BY city, window_start, window_end;
