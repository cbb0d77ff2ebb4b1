-- Revenue by region from a database's changes, as Debezium sends them. Updates and deletions take their old rows back.

CREATE TABLE orders (id INT, region STRING, status STRING, amount DECIMAL(10, 2))
WITH ('connector' = 'filesystem', 'path' = 'examples/revenue/changes.jsonl', 'format' = 'debezium-json');

SELECT region, SUM(amount) AS revenue FROM orders WHERE status = 'paid' GROUP BY region;
