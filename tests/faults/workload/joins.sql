SET 'trift.shards' = '2';

CREATE TABLE orders (id STRING, k BIGINT, tick BIGINT, ts BIGINT)
WITH ('connector' = 'kafka', 'topic' = 'orders', 'format' = 'json');

CREATE TABLE payments (id STRING, k BIGINT, tick BIGINT)
WITH ('connector' = 'kafka', 'topic' = 'payments', 'format' = 'json');

CREATE TABLE matches (order_id STRING, payment_id STRING, ts BIGINT)
WITH ('connector' = 'kafka', 'topic' = 'matches', 'format' = 'json');

INSERT INTO matches SELECT o.id, p.id, o.ts FROM orders o JOIN payments p ON o.k = p.k AND o.tick = p.tick;
