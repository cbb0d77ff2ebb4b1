"""The console in Chromium, against the real binary."""

import json
import re
import urllib.request

import pytest
from confluent_kafka import Consumer, TopicPartition
from selenium.webdriver import ActionChains
from selenium.webdriver.common.keys import Keys

from server import eventually

MARKUP = "<img src=x><b>bold</b>"
TABLE = """CREATE TABLE sales (item STRING, id BIGINT, price DECIMAL(30, 2))
  WITH ('connector' = 'kafka', 'topic' = '{}', 'format' = 'json');
"""
TOTALS = "CREATE MATERIALIZED VIEW totals AS SELECT item, MAX(id) AS id, SUM(price) AS paid FROM sales GROUP BY item;\n"


def sale(item, number=1, price="1.50"):
    return json.dumps({"item": item, "id": number, "price": price})


@pytest.fixture(scope="module")
def demo(start_server):
    server = start_server("demo")
    eventually("the demo greets", lambda: "Ctrl-C" in (server.home / "log").read_text())
    return server


@pytest.fixture
def shop(browser, demo, request):
    """The name of a job of the test's own, and of the topic that it reads."""
    name = "shop-" + request.node.name.split("_")[2]
    demo.call("PUT", f"v1/jobs/{name}", TABLE.format(name) + TOTALS)
    yield name
    browser.driver.get("about:blank")
    demo.call("DELETE", f"v1/jobs/{name}")


def test_the_demo_job_in_a_picture(browser, demo, request):
    browser.open(demo, "jobs")
    browser.see("running", "product_totals")
    browser.photograph("jobs")
    browser.click("demo")
    browser.see("random_numbers", "tumbling windows of 5 s", "watermark ", "lag ", within=".graph")
    assert len(browser.texts(".operator")) == len(demo.call("GET", "v1/jobs/demo/graph")["operators"])
    eventually("rows flow", lambda: re.fullmatch(r"[1-9].*/s", browser.texts(".chart strong")[0]))
    picture = request.config.getoption("picture")
    trace = browser.find(".chart path.line-0")
    eventually("the chart grows", lambda: trace.get_attribute("d").count("L") >= (26 if picture else 2))
    if picture:
        browser.resize(1280, 674)
        browser.driver.save_screenshot(picture)
        browser.resize(1280, 800)
    browser.photograph("job")

    browser.click("Why")
    browser.see("The job has read", "The next window")
    browser.photograph("why")


def test_a_large_graph_has_no_overlap_and_a_narrow_window_no_overflow(browser, demo):
    counts = "SELECT item, COUNT(*) AS n FROM sales WHERE id > {} GROUP BY item"
    view = "CREATE MATERIALIZED VIEW v{} AS SELECT s.id, c.n FROM sales s JOIN ({}) c ON s.item = c.item;"
    demo.call("PUT", "v1/jobs/wide", TABLE.format("wide") + "".join(view.format(n, counts.format(n)) for n in range(7)))
    browser.open(demo, "jobs/wide")
    browser.see("v5", within=".graph")
    browser.photograph("large-graph")
    assert not browser.texts(".operator.project")
    browser.find("section [type=checkbox]").click()
    places = browser.script(
        "return [...document.querySelectorAll('.operator')].map(it => it.getAttribute('transform'))"
    )
    assert len(set(places)) == len(places) >= 40
    browser.resize(380, 800)
    overflow = browser.script("return document.documentElement.scrollWidth - innerWidth")
    browser.photograph("narrow")
    browser.resize(1280, 800)
    assert overflow <= 0

    browser.click("Delete")
    browser.click("Cancel", within="dialog")
    assert demo.call("GET", "v1/jobs/wide")["status"] == "running"
    # A poll may meet the deletion.
    browser.expected_failures.append("status of 404")
    browser.click("Delete")
    browser.click("Delete", within="dialog")
    eventually("only the demo is listed", lambda: [row[0] for row in browser.rows("Jobs")] == ["demo"])


def test_a_view_is_live_and_exact_and_its_filters_are_in_the_address(browser, demo, shop):
    browser.open(demo, f"jobs/{shop}/views/totals")
    browser.see("No rows yet")
    demo.produce(shop, sale(MARKUP, 2**63 - 1, "12345678901234567890.10"), sale('t"e,a}'))
    large = [MARKUP, "9223372036854775807", "12345678901234567890.10"]
    browser.see_rows("Rows", [large, ['t"e,a}', "1", "1.50"]])
    demo.produce(shop, sale('t"e,a}', 2**63 - 2))
    tea = ['t"e,a}', "9223372036854775806", "3.00"]
    browser.see_rows("Rows", [large, tea])
    browser.click("id")
    browser.see_rows("Rows", [tea, large])

    browser.find("[aria-label=Value]").send_keys(MARKUP, Keys.ENTER)
    browser.see_rows("Rows", [large])
    browser.driver.refresh()
    browser.see_rows("Rows", [large])
    browser.photograph("view")
    assert not browser.texts("main img, main b")
    browser.find(".chip").click()
    browser.see_rows("Rows", [large, tea])

    demo.produce(shop, *(sale(f"item {n}", n) for n in range(700)))
    browser.see("500 of 702 rows")
    browser.click("id")
    eventually("all rows are sorted", lambda: [it[1] for it in browser.rows("Rows")] == list(map(str, range(500))))


def test_held_rows_are_the_first_of_a_naive_table(browser, demo):
    browser.open(demo, "cluster")
    mismatch = browser.script("""return import("./console/rows.js").then(({ Rows }) => {
      let seed = 1;
      const random = (bound) => (seed = (seed * 48271) % 2147483647) % bound;
      const rows = new Rows({ columns: ["k", "n"], key: ["k"] }, [{ column: "n", descending: true }]);
      const model = new Map();
      for (let step = 1; step <= 6000; step++) {
        const [k, n] = [random(1200), random(300) - 150];
        const event = !model.has(k) ? "insert" : random(3) ? "update" : "delete";
        rows.apply(event, JSON.stringify({ k, n: event === "delete" ? model.get(k) : n }));
        if (event === "delete") model.delete(k); else model.set(k, n);
        if (step % 100) continue;
        const first = [...model].sort((a, b) => b[1] - a[1] || a[0] - b[0]).slice(0, rows.held.length);
        if (rows.total !== model.size || String(first) !== String(rows.held.map((it) => it.cells))) return step;
      }
      return rows.isWhole || rows.held.length < 250 ? "the bound was not tried" : null;
    })""")
    assert mismatch is None


def test_dead_letters_messages_groups_and_brokers(browser, demo, shop):
    demo.produce(shop, *(sale("tea", n) for n in range(60)))
    browser.open(demo, f"jobs/{shop}/dead-letters")
    browser.see("No dead letters")
    demo.produce(shop, MARKUP, key=b"\xff", headers={"trace": MARKUP})
    browser.see("undecodable", MARKUP, f"{shop}/0@60")
    browser.photograph("dead-letters")
    assert not browser.texts("main img, main b")

    browser.click("Topics", within="header")
    browser.see("orders", shop)
    browser.photograph("topics")
    browser.click(shop)
    browser.see("Base64 /w==", f"trace: {MARKUP}", "cleanup.policy")
    browser.see_rows("Partitions", [["0", "1", "1", "1 ", "0", "61"]])
    browser.photograph("topic")
    assert not browser.texts("main img, main b")
    for button, offsets in [("From the oldest", range(50)), ("Next page", range(50, 61))]:
        browser.click(button)
        eventually(button, lambda offsets=offsets: [int(it[1]) for it in browser.rows("Messages")] == list(offsets))

    consumer = Consumer({"bootstrap.servers": demo.kafka, "group.id": f"{MARKUP}?#%"})
    consumer.commit(offsets=[TopicPartition(shop, 0, 20)], asynchronous=False)
    consumer.close()
    browser.click("Groups", within="header")
    browser.see(MARKUP)
    browser.photograph("groups")
    browser.click(f"{MARKUP}?#%")
    browser.see_rows("Offsets", [[shop, "0", "20", "61", "41"]])
    browser.photograph("group")

    browser.click("Cluster", within="header")
    browser.see(demo.kafka, "controller", demo.http, "reachable")
    browser.photograph("cluster")


def test_the_editor_marks_an_error_and_runs_a_query(browser, demo, shop):
    browser.expected_failures.append("status of 400")
    browser.open(demo, "sql")
    browser.see("No errors")
    browser.write_sql(TABLE.format(shop) + "SELECT '🙂🙂', colour FROM sales")
    browser.see("line 3", "colour", within="#verdict")
    assert (browser.texts("mark"), browser.texts(".numbers b")) == (["colour"], ["3\n"])
    browser.photograph("editor-error")

    browser.write_sql(TABLE.format(shop) + "SELECT item, COUNT(*) AS n FROM sales GROUP BY item ORDER BY n DESC")
    browser.see("No errors")
    assert not browser.texts("mark")
    browser.press(Keys.CONTROL, Keys.ENTER)
    demo.produce(shop, sale("cake"))
    browser.see_rows("Rows", [["cake", "1"]])
    demo.produce(shop, sale("tea"), sale("tea"))
    browser.see_rows("Rows", [["tea", "2"], ["cake", "1"]])
    browser.photograph("editor-query")
    browser.click("Stop")
    browser.see("stopped")


def test_the_editor_deploys_and_asks_before_it_replaces(browser, demo):
    script = TABLE.format("till") + TOTALS
    browser.open(demo, "sql")
    browser.write_sql(script)
    browser.find("form input").send_keys("till", Keys.ENTER)
    browser.see_rows("Statements", [["view totals", "new", "\N{EN DASH}"]])
    browser.click("Open till")
    browser.click("Edit SQL")
    assert browser.find("textarea").get_property("value") == script

    browser.write_sql(script.replace("totals", "sums"))
    browser.click("Deploy")
    browser.see("view totals", "dropped", within="dialog")
    browser.photograph("editor-replace")
    browser.press(Keys.ENTER)
    browser.see("Nothing was changed")
    assert demo.call("GET", "v1/jobs/till")["sql"] == script
    browser.click("Deploy")
    browser.click("Replace", within="dialog")
    browser.see("Deployed.")
    assert [view["name"] for view in demo.call("GET", "v1/jobs/till")["views"]] == ["sums"]
    demo.call("DELETE", "v1/jobs/till")


def test_the_keyboard_alone_is_enough(browser, demo):
    def choose(label):
        browser.tab_to(label)
        ActionChains(browser.driver).send_keys(Keys.ENTER).perform()

    browser.open(demo, "jobs")
    browser.see("demo")
    choose("Skip to the content")
    choose("demo")
    browser.find(".operator")
    choose("reads orders")
    browser.see("Rows in", "Position")
    figures = browser.texts(".facts")
    eventually("the figures move", lambda: browser.texts(".facts") != figures)
    assert "reads orders" in browser.focused()
    browser.photograph("operator")
    browser.tab_to("Pause")
    for action, status in [("Pause", "paused"), ("Resume", "running")]:
        assert browser.focused() == action
        browser.press(Keys.ENTER)
        browser.see(action, within="dialog")
        choose(action)
        browser.see(status, within="#status")
    choose("Edit SQL")
    browser.find("textarea")
    browser.tab_to("SQL")
    browser.press(Keys.TAB)
    assert browser.focused() == "Run query"


def test_both_themes_have_enough_contrast_and_the_choice_is_kept(browser, demo):
    def luminance(name):
        style = (
            "const it = document.body; it.style.outlineColor = arguments[0]; return getComputedStyle(it).outlineColor"
        )
        channels = [int(it) / 255 for it in re.findall(r"\d+", browser.script(style, f"var(--{name})"))]
        linear = [it / 12.92 if it <= 0.04045 else ((it + 0.055) / 1.055) ** 2.4 for it in channels]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    browser.open(demo, "jobs")
    for theme in ["dark", "light"]:
        browser.prefer(theme)
        assert (luminance("page") < 0.5) == (theme == "dark")
        grounds = list(map(luminance, ["page", "card", "shade"]))
        for ink in map(luminance, ["text", "muted", "accent", "second", "good", "warn", "bad"]):
            assert all(max(ink, ground) / min(ink, ground) >= 4.5 for ground in grounds)
    browser.click("Dark theme", within="header")
    browser.driver.refresh()
    assert luminance("page") < 0.5
    browser.click("Light theme", within="header")


def test_a_link_from_another_site_opens_it_and_a_wrong_address_says_so(browser, demo):
    browser.expected_failures.append("status of 404")
    browser.driver.get(f"data:text/html,<main><a href='{demo.url}%23/jobs/demo'>Trift</a></main>")
    browser.click("Trift")
    browser.see("Overview")
    for route, complaint in [("jobs/absent", "no job"), ("constructor", "No such page"), ("jobs/%", "No such page")]:
        browser.open(demo, route)
        browser.see(complaint)
    with urllib.request.urlopen(urllib.request.Request(demo.url, headers={"Accept": "text/html"})) as page:
        policy = page.headers["Content-Security-Policy"]
    assert "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_a_hidden_tab_asks_for_nothing(browser, demo):
    browser.open(demo, "jobs/demo")
    browser.find(".operator")
    browser.script("""const fetch = window.fetch;
      window.calls = [];
      window.fetch = (...all) => (calls.push(document.hidden), fetch(...all));
      document.onvisibilitychange = () => setTimeout(() => (localStorage.hasWaited = true), 2500);""")
    console = browser.driver.current_window_handle
    browser.driver.switch_to.new_window("tab")
    browser.open(demo, "nowhere")
    eventually("two polls would have been due", lambda: browser.script("return localStorage.hasWaited"))
    browser.driver.close()
    browser.driver.switch_to.window(console)
    assert True not in eventually("it asks again", lambda: browser.script("return calls"))


def test_a_read_token_is_refused_clearly_and_a_restart_is_survived(browser, start_server, tmp_path):
    browser.expected_failures += ["status of 401", "status of 403", "status of 503", "net::ERR_"]
    tokens = {role: f"the-{role}-token-of-the-test" for role in ["admin", "read"]}
    for role, token in tokens.items():
        (tmp_path / role).write_text(token)
    (tmp_path / "shop.sql").write_text(TABLE.format("sales") + TOTALS)
    server = start_server("dev", tmp_path / "shop.sql", *(f"--http-{it}-token-file={tmp_path / it}" for it in tokens))
    server.produce("sales", sale("tea"))
    browser.open(server, "jobs/shop/views/totals", tokens["read"])
    browser.see_rows("Rows", [["tea", "1", "1.50"]])
    browser.click("Pause")
    browser.click("Pause", within="dialog")
    browser.see("Pause failed: this token may only read")

    server.stop()
    browser.see("The server does not answer", "stopped")
    browser.photograph("outage")
    server.start()
    server.produce("sales", sale("tea", 2))
    browser.see_rows("Rows", [["tea", "2", "3.00"]])
    eventually("the warning goes", lambda: "Trying again" not in browser.texts("main")[0])
