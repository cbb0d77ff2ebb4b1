-- Each sensor's average over the last two minutes, once a minute. A reading without a value does not count.

CREATE TABLE readings (sensor STRING, celsius DOUBLE, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '10' SECOND)
WITH ('connector' = 'filesystem', 'path' = 'examples/sensor_averages/readings.csv', 'format' = 'csv');

SELECT sensor, window_end, AVG(celsius) AS average
FROM TABLE(HOP(TABLE readings, DESCRIPTOR(ts), INTERVAL '1' MINUTE, INTERVAL '2' MINUTE))
GROUP BY sensor, window_start, window_end;
