"""Word count on a local Spark."""

import os
import sys
from collections.abc import Callable
from typing import Any

from pyspark.sql import SparkSession

from . import serve


def start(job: dict[str, Any]) -> Callable[[], object]:
    cores, scratch = sys.argv[1:]
    settings = {
        "spark.master": f"local[{cores}]",
        "spark.sql.shuffle.partitions": cores,
        "spark.driver.memory": "6g",
        "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.warehouse.dir": scratch,
    }
    lines = SparkSession.builder.config(map=settings).getOrCreate().read.text(job["text"])
    counts = lines.selectExpr("explode(split(value, ' ')) AS word").groupBy("word").count()
    writer = counts.toDF("word", "occurrences").write.format(job["sink"]).mode("overwrite")
    return lambda: writer.save(job["path"])


if __name__ == "__main__":
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    serve(start)
