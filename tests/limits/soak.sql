-- No partition is ever silent, and a pause of the machine must not make rows late.
SET 'trift.idle-timeout' = '0';
SET 'trift.shards' = '2';

CREATE TABLE orders (id BIGINT, visit STRING, shop INT, amount BIGINT, ms BIGINT,
  ts AS TO_TIMESTAMP_LTZ(ms, 3), WATERMARK FOR ts AS ts - INTERVAL '1' SECOND
) WITH ('connector' = 'kafka', 'topic' = 'orders', 'format' = 'json');

CREATE TABLE payments (id BIGINT, ms BIGINT,
  ts AS TO_TIMESTAMP_LTZ(ms, 3), WATERMARK FOR ts AS ts - INTERVAL '1' SECOND
) WITH ('connector' = 'kafka', 'topic' = 'payments', 'format' = 'json');

CREATE TABLE paid (id BIGINT, amount BIGINT) WITH ('connector' = 'kafka', 'topic' = 'paid', 'format' = 'json');

CREATE TABLE shop_totals (shop INT, orders BIGINT, amount BIGINT, PRIMARY KEY (shop) NOT ENFORCED)
  WITH ('connector' = 'upsert-kafka', 'topic' = 'shop_totals', 'key.format' = 'json', 'value.format' = 'json');

CREATE MATERIALIZED VIEW shops AS SELECT shop, COUNT(*) AS orders, SUM(amount) AS amount FROM orders GROUP BY shop;

INSERT INTO shop_totals SELECT * FROM shops;

INSERT INTO paid SELECT o.id, o.amount FROM orders o JOIN payments p
  ON o.id = p.id AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '10' SECOND;

CREATE MATERIALIZED VIEW closed AS SELECT COUNT(*) AS visits, SUM(amount) AS amount FROM (
  SELECT SUM(amount) AS amount FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '5' SECOND))
  GROUP BY visit, window_start, window_end);
