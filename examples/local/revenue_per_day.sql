-- A spreadsheet's export, with no broker. From the repository's root:
--
--   trift run examples/local/revenue_per_day.sql
--
-- The header is matched by name. The file may also be saved with semicolons, decimal commas or a title.

CREATE TABLE sales (
  product STRING,
  quantity INT,
  unit_price DECIMAL(10, 2),
  sold_on DATE,
  paid BOOLEAN
) WITH ('connector' = 'filesystem', 'path' = 'examples/local/sales.csv', 'format' = 'csv');

SELECT sold_on, SUM(quantity * unit_price) AS revenue FROM sales WHERE paid GROUP BY sold_on;
