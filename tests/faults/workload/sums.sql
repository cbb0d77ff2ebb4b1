SET 'trift.shards' = '2';
SET 'trift.idle-timeout' = '0';

CREATE TABLE orders (k BIGINT, amount BIGINT, ts BIGINT)
WITH ('connector' = 'kafka', 'topic' = 'orders', 'format' = 'json');

CREATE TABLE payments (
  k BIGINT, amount BIGINT, ts BIGINT,
  paid AS TO_TIMESTAMP_LTZ(ts, 3),
  WATERMARK FOR paid AS paid - INTERVAL '0.5' SECOND
) WITH ('connector' = 'kafka', 'topic' = 'payments', 'format' = 'json');

CREATE MATERIALIZED VIEW per_key AS
SELECT k, COUNT(*) AS n, SUM(amount) AS amount, MAX(ts) AS ts FROM orders GROUP BY k;

-- A second shuffle, which carries retractions.
CREATE MATERIALIZED VIEW per_remainder AS
SELECT MOD(n, 3) AS remainder, SUM(amount) AS amount FROM per_key GROUP BY MOD(n, 3);

CREATE TABLE totals (k BIGINT, n BIGINT, amount BIGINT, ts BIGINT, PRIMARY KEY (k) NOT ENFORCED)
WITH ('connector' = 'upsert-kafka', 'topic' = 'totals', 'key.format' = 'json', 'value.format' = 'json');

INSERT INTO totals SELECT k, n, amount, ts FROM per_key;

CREATE TABLE windows (k BIGINT, n BIGINT, amount BIGINT, ts BIGINT)
WITH ('connector' = 'kafka', 'topic' = 'windows', 'format' = 'json');

INSERT INTO windows
SELECT k, COUNT(*), SUM(amount), MAX(ts)
FROM TABLE(TUMBLE(TABLE payments, DESCRIPTOR(paid), INTERVAL '1' SECOND))
GROUP BY k, window_start, window_end;
