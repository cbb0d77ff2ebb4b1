-- Clicks per page, as a running total to query and as a topic of one-minute windows.
--
--   trift dev examples/jobs/site.sql
--   echo '{"page": "home", "user_id": 7, "ts": "2026-01-01 12:00:00"}' | kcat -P -b 127.0.0.1:9092 -t clicks
--   curl 'http://127.0.0.1:8080/v1/jobs/site/views/page_totals/home?fresh=true'

CREATE TABLE clicks (
  page STRING,
  user_id BIGINT,
  ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'kafka', 'topic' = 'clicks', 'format' = 'json');

CREATE MATERIALIZED VIEW page_totals AS
SELECT page, COUNT(*) AS clicks FROM clicks GROUP BY page;

CREATE TABLE per_minute (page STRING, window_start TIMESTAMP(3), clicks BIGINT)
WITH ('connector' = 'kafka', 'topic' = 'clicks-per-minute', 'format' = 'json');

INSERT INTO per_minute
SELECT page, window_start, COUNT(*)
FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
GROUP BY page, window_start, window_end;
