//! Reading views and running queries. Rows stay JSON text, so that no number is rounded.

use std::collections::BTreeMap;

use axum::http::Method;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::cluster::{Context, Result};
use crate::events::Events;
use crate::rest::{Rest, escaped, with_parameters};

const PAGE_ROWS: usize = 10_000;

#[derive(Debug)]
pub struct ViewRead {
    pub job: String,
    pub view: String,
    /// Such as `where.page` and `fresh`, with their values.
    pub parameters: Vec<(String, String)>,
}

impl ViewRead {
    pub fn row(&self, rest: &Rest, key: &str) -> Result<String> {
        let row = rest.call(&self.action(), Method::GET, &self.path(&format!("/{}", escaped(key)), &[]), "")?;
        String::from_utf8(row).to(self.action())
    }

    /// Up to `most` rows from the cursor on, and the cursor after them.
    pub fn page(&self, rest: &Rest, cursor: Option<&str>, most: usize) -> Result<(Vec<Box<RawValue>>, Option<String>)> {
        let limit = most.min(PAGE_ROWS).to_string();
        // Later pages are at least as fresh as the first.
        let more = match cursor {
            None => vec![("limit", limit.as_str())],
            Some(cursor) => vec![("limit", limit.as_str()), ("cursor", cursor), ("fresh", "false")],
        };
        let page = rest.call(&self.action(), Method::GET, &self.path("", &more), "")?;
        let page: BTreeMap<&str, &RawValue> = serde_json::from_slice(&page).to(self.action())?;
        let member = |name| page.get(name).map_or("null", |value| value.get());
        Ok((
            serde_json::from_str(member("rows")).to(self.action())?,
            serde_json::from_str(member("next")).to(self.action())?,
        ))
    }

    pub fn follow<'a>(&self, rest: &'a Rest) -> Result<Events<'a>> {
        rest.events(&format!("follow view `{}`", self.view), Method::GET, &self.path("", &[("follow", "true")]), "")
    }

    fn action(&self) -> String {
        format!("read view `{}`", self.view)
    }

    fn path(&self, tail: &str, more: &[(&str, &str)]) -> String {
        let own = self.parameters.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let path = format!("/v1/jobs/{}/views/{}{tail}", escaped(&self.job), escaped(&self.view));
        with_parameters(&path, own.chain(more.iter().copied()))
    }
}

impl Rest {
    /// Its description.
    pub fn job(&self, name: &str) -> Result<Value> {
        self.get(&format!("describe job `{name}`"), &format!("/v1/jobs/{}", escaped(name)))
    }

    pub fn jobs(&self) -> Result<Vec<Value>> {
        serde_json::from_value(self.get("list the jobs", "/v1/jobs")?["jobs"].take()).to("list the jobs")
    }

    /// `job` lends its definitions. With `once` the events are the rows as of the present input.
    pub fn query(&self, sql: &str, job: Option<&str>, once: bool) -> Result<Events<'_>> {
        let parameters = job.map(|job| ("job", job)).into_iter().chain(once.then_some(("once", "true")));
        self.events("run the query", Method::POST, &with_parameters("/v1/queries", parameters), sql)
    }
}
