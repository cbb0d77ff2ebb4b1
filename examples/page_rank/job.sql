CREATE TABLE links (page STRING, linked STRING)
  WITH ('connector' = 'filesystem', 'path' = 'examples/page_rank/links.csv', 'format' = 'csv');

SELECT vertex AS page, ROUND(page_rank, 3) AS share
FROM TABLE(PAGE_RANK(TABLE links, DESCRIPTOR(page, linked)))
ORDER BY share DESC, page;
