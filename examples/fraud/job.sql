-- A stolen card is tried with tiny payments, and then used for a large one within ten minutes.

CREATE TABLE payments (card STRING, amount DECIMAL(10, 2), ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
WITH ('connector' = 'filesystem', 'path' = 'examples/fraud/payments.csv', 'format' = 'csv');

SELECT * FROM payments MATCH_RECOGNIZE (
  PARTITION BY card
  ORDER BY ts
  MEASURES COUNT(probe.amount) AS probes, theft.amount AS stolen, theft.ts AS stolen_at
  AFTER MATCH SKIP PAST LAST ROW
  PATTERN (probe+ theft) WITHIN INTERVAL '10' MINUTE
  DEFINE probe AS probe.amount < 1, theft AS theft.amount > 500
);
