-- Windows over a file, with no broker. From the repository's root:
--
--   trift run examples/local/sales_per_minute.sql
--
-- The file's last order is late, so `--mode streaming` leaves it out.

CREATE TABLE orders (
  product STRING,
  cents INT,
  ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'examples/local/orders.jsonl', 'format' = 'json');

SELECT window_start, product, COUNT(*) AS sold, SUM(cents) AS revenue_cents
FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
GROUP BY window_start, window_end, product;
