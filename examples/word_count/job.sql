-- How often each word occurs.

CREATE TABLE lines (line STRING)
WITH ('connector' = 'filesystem', 'path' = 'examples/word_count/lines.txt', 'format' = 'raw');

SELECT word, COUNT(*) AS occurrences
FROM lines CROSS JOIN UNNEST(SPLIT(line, ' ')) AS words (word)
GROUP BY word;
