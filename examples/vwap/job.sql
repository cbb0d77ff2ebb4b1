-- Each symbol's volume-weighted average price over five minutes, in exact decimals.

CREATE TABLE trades (
  symbol STRING,
  unit_price DECIMAL(10, 2),
  quantity INT,
  traded_at TIMESTAMP(3),
  WATERMARK FOR traded_at AS traded_at - INTERVAL '1' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'examples/vwap/trades.csv', 'format' = 'csv');

SELECT window_start, symbol, CAST(SUM(unit_price * quantity) / SUM(quantity) AS DECIMAL(10, 2)) AS vwap
FROM TABLE(TUMBLE(TABLE trades, DESCRIPTOR(traded_at), INTERVAL '5' MINUTE))
GROUP BY window_start, window_end, symbol;
