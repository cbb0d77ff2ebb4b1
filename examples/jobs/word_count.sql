-- Counts the words in the topic `lines`. The last record of each key in `word-counts` is that word's count.
--
--   trift dev examples/jobs/word_count.sql
--   echo 'to be or not to be' | kcat -P -b 127.0.0.1:9092 -t lines
--   kcat -C -b 127.0.0.1:9092 -t word-counts

CREATE TABLE lines (line STRING)
WITH ('connector' = 'kafka', 'topic' = 'lines', 'format' = 'raw');

CREATE TABLE word_counts (word STRING, occurrences BIGINT, PRIMARY KEY (word) NOT ENFORCED)
WITH ('connector' = 'upsert-kafka', 'topic' = 'word-counts', 'key.format' = 'raw', 'value.format' = 'json');

INSERT INTO word_counts
SELECT word, COUNT(*)
FROM lines
CROSS JOIN UNNEST(SPLIT(line, ' ')) AS tokens (word)
GROUP BY word;
