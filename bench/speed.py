"""Measures Trift beside its peers, checks every answer, and writes the tables and the chart of docs/speed.md."""

import shutil
import tempfile
from pathlib import Path

from options import Options, parser_of
from report import PAGE, Table, write_into
from server import progress, run_or_explain
from setting import Setting
from sizes import FULL, TINY
from speed_cache import cache
from speed_files import files, growth
from speed_graphs import graphs
from speed_idle import idle
from speed_latency import latency
from speed_log import log
from speed_rust import rust
from speed_topics import topics
from speed_words import words
from workloads import catalog

PARTS = {part.__name__: part for part in [files, topics, growth, rust, cache, graphs, words, latency, log, idle]}


def main() -> None:
    parser = parser_of(__doc__, PARTS)
    parser.add_argument("--workload", choices=catalog.NAMES, action="append", metavar="NAME", help="(default: all)")
    parser.add_argument("--no-jvm", action="store_true", help="leave Flink and Spark out")
    parser.add_argument("--brokers", metavar="HOST:PORT", help="run only `log`, against these brokers of any make")
    parser.add_argument("--pid", type=int, action="append", default=[], help="a local process of those brokers")
    args = parser.parse_args()
    if args.brokers and args.only not in (None, ["log"]):
        parser.error("--brokers runs only the part `log`")
    if args.pid and not args.brokers:
        parser.error("--pid needs --brokers")
    options = Options(args.trift, ["log"] if args.brokers else args.only or list(PARTS), args.tiny)

    with tempfile.TemporaryDirectory(prefix="trift-bench-") as folder:
        setting = Setting(
            find_binary=options.binary,
            size=TINY if args.tiny else FULL,
            folder=Path(folder),
            workloads=args.workload or catalog.NAMES,
            has_jvm=not (args.no_jvm or args.tiny),
            given_brokers=args.brokers,
            given_pids=args.pid,
        )
        # Only figures that were taken as the page says belong on it.
        is_as_documented = setting.has_jvm and not (args.workload or args.brokers)
        page = PAGE if is_as_documented else Path(shutil.copy(PAGE, folder))
        for name in options.parts:
            progress(f"Measuring {name}")
            for result in PARTS[name](setting):
                write_into(page, result)
                if isinstance(result, Table):
                    print(f"\n{result.markdown()}", flush=True)
    print("\nEvery answer was right." + (f" The figures are in {PAGE}." if is_as_documented else ""))


if __name__ == "__main__":
    run_or_explain(main)
