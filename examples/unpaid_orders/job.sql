-- Orders that were not paid within 15 minutes. Over topics, each comes out once event time has passed its deadline.

CREATE TABLE orders (id INT, customer STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
WITH ('connector' = 'filesystem', 'path' = 'examples/unpaid_orders/orders.jsonl', 'format' = 'json');

CREATE TABLE payments (order_id INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
WITH ('connector' = 'filesystem', 'path' = 'examples/unpaid_orders/payments.jsonl', 'format' = 'json');

SELECT o.id, o.customer
FROM orders AS o
LEFT JOIN payments AS p ON p.order_id = o.id AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '15' MINUTE
WHERE p.order_id IS NULL;
