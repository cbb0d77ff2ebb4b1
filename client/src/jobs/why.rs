//! `trift job why`.

use std::io::Write;

use serde_json::Value;

use crate::cluster::Result;
use crate::listing::{OutputFormat, harmless, print};
use crate::rest::{Rest, escaped};

pub(super) fn show(rest: &Rest, job: &str, format: OutputFormat, out: &mut impl Write) -> Result<()> {
    let answer = rest.get(&format!("ask about job `{job}`"), &format!("/v1/jobs/{}/why", escaped(job)))?;
    let lines = answer["findings"].as_array().into_iter().flatten().map(|finding| match format {
        OutputFormat::Table => sentences(finding),
        OutputFormat::Jsonl => format!("{finding}\n"),
    });
    print(&lines.collect::<String>(), out)
}

fn sentences(finding: &Value) -> String {
    let text = |name: &str| finding[name].as_str().map(harmless);
    let fix = text("fix").map(|fix| format!("{:9}{fix}\n", "")).unwrap_or_default();
    format!("{:9}{}\n{fix}", text("level").unwrap_or_default(), text("message").unwrap_or_default())
}
