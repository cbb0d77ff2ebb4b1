"""The soak's steady load: orders and payments in transactions, two jobs over them, and the answers that are due."""

import json
from collections import Counter
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

import bench_path  # noqa: F401
from nodes import Node, wait_until
from patience import patiently
from server import PATIENCE_S, BenchmarkError

ORDERS_A_TICK = 400
PARTITIONS = 2
SHOPS = 100
WINDOW_TICKS = 5
PAYMENT_TICKS = 2
TTL_S = 30
# Each is a second of event time, whatever the clock says.
FIRST_TICK_MS = 1_700_000_000_000

JOBS = {
    "sales": Path(__file__).with_name("soak.sql").read_text(),
    "visits": f"""
        SET 'trift.shards' = '2';
        SET 'table.exec.state.ttl' = '{TTL_S} s';
        CREATE TABLE orders (visit STRING) WITH ('connector' = 'kafka', 'topic' = 'orders', 'format' = 'json');
        CREATE MATERIALIZED VIEW visits AS SELECT visit, COUNT(*) AS orders FROM orders GROUP BY visit;""",
}


def ids_of(tick: int) -> range:
    return range(tick * ORDERS_A_TICK, (tick + 1) * ORDERS_A_TICK)


def amount_of(order: int) -> int:
    return order % 997


def visit_of(order: int) -> str:
    """Two orders have each, and no later one has it again."""
    return f"visit-{order // 2 * 2_654_435_761 % (1 << 32)}"


class Orders:
    def __init__(self, servers: str) -> None:
        settings = {"bootstrap.servers": servers, "log_level": 2}
        self.producer = Producer({**settings, "transactional.id": "orders", "transaction.timeout.ms": 600_000})
        self.producer.init_transactions(PATIENCE_S)
        self.paid = Consumer({**settings, "group.id": "paid", "fetch.wait.max.ms": 5000})
        self.paid.assign([TopicPartition("paid", 0, OFFSET_BEGINNING)])
        self.ticks = self.checks = 0
        self.shop_amounts = Counter[int]()
        # The total before each tick.
        self.amounts = [0]
        self.unseen_payments: set[int] = set()

    def tick(self) -> None:
        tick = self.ticks
        if tick % 7 == 0:
            self.write(tick)
            self.producer.flush(PATIENCE_S)
            self.producer.abort_transaction(PATIENCE_S)
        self.write(tick)
        self.producer.commit_transaction(PATIENCE_S)
        for order in ids_of(tick):
            self.shop_amounts[order % SHOPS] += amount_of(order)
        self.amounts.append(self.amounts[-1] + sum(map(amount_of, ids_of(tick))))
        self.unseen_payments.update(order for order in ids_of(tick - PAYMENT_TICKS) if order >= 0)
        self.ticks += 1
        self.read_paid()

    def write(self, tick: int) -> None:
        ms = FIRST_TICK_MS + 1000 * tick
        self.producer.begin_transaction()
        for order in ids_of(tick):
            row = {"id": order, "visit": visit_of(order), "shop": order % SHOPS, "amount": amount_of(order), "ms": ms}
            self.producer.produce("orders", json.dumps(row), partition=order % PARTITIONS)
        for order in ids_of(tick - PAYMENT_TICKS):
            self.producer.produce("payments", json.dumps({"id": order, "ms": ms}), partition=order % PARTITIONS)

    def read_paid(self) -> bool:
        """Gives whether every payment has been seen."""
        for message in self.paid.consume(10_000, 0):
            if message.error():
                raise BenchmarkError(f"could not read the join's output: {message.error()}")
            row = json.loads(message.value() or "")
            if row["id"] not in self.unseen_payments or row["amount"] != amount_of(row["id"]):
                raise BenchmarkError(f"the join gave {row}, which is wrong or a repeat")
            self.unseen_payments.remove(row["id"])
        return not self.unseen_payments

    def check(self, node: Node) -> None:
        """Compares each job's answers with what has been written."""

        def rows(path: str) -> object:
            return patiently(lambda: node.request("GET", f"/v1/jobs/{path}"))["rows"]

        def expect(path: str, expected: object) -> None:
            if (found := rows(path)) != expected:
                raise BenchmarkError(f"after {self.ticks} ticks {path} has {found}, not {expected}")

        each = self.ticks * ORDERS_A_TICK // SHOPS
        shops = [{"shop": shop, "orders": each, "amount": self.shop_amounts[shop]} for shop in range(SHOPS)]
        wait_until("the join has given every payment", self.read_paid, every_s=0.2)
        expect("sales/views/shops?fresh=true", shops)
        closed = (self.ticks - 2) // WINDOW_TICKS * WINDOW_TICKS
        windows = [{"visits": closed * ORDERS_A_TICK // 2, "amount": self.amounts[closed]}]
        wait_until(f"the closed windows add up to {windows}", lambda: rows("sales/views/closed") == windows, 0.2)
        if self.ticks > 2 * TTL_S:
            old = f"visits/views/visits?where.visit={visit_of((self.ticks - 2 * TTL_S) * ORDERS_A_TICK)}"
            wait_until("an old visit has expired", lambda: rows(old) == [], every_s=0.2)
        self.tick()
        visit = visit_of(ids_of(self.ticks - 1)[0])
        expect(f"visits/views/visits?fresh=true&where.visit={visit}", [{"visit": visit, "orders": 2}])
        for job in JOBS:
            if (state := node.request("GET", f"/v1/jobs/{job}"))["dead_letters"]:
                raise BenchmarkError(f"a job has dead letters: {state}")
        self.checks += 1
