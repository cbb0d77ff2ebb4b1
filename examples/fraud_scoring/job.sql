CREATE TABLE reviewed (amount DOUBLE, channel STRING, is_fraud BOOLEAN)
  WITH ('connector' = 'filesystem', 'path' = 'examples/fraud_scoring/reviewed.csv', 'format' = 'csv');
CREATE TABLE payments (id INT, amount DOUBLE, channel STRING, seen AS PROCTIME())
  WITH ('connector' = 'filesystem', 'path' = 'examples/fraud_scoring/payments.csv', 'format' = 'csv');

CREATE MATERIALIZED VIEW models AS
SELECT TRAIN_LOGISTIC_REGRESSION(is_fraud, amount, channel) AS model FROM reviewed;

-- Each payment is scored once, by the model as it stands then.
SELECT id, ROUND(PREDICT(model, amount, channel), 2) AS risk
FROM payments JOIN models FOR SYSTEM_TIME AS OF seen ON TRUE;
