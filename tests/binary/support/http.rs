//! Plain HTTP against a node. It knows the routes only as text, so that it cannot share a mistake with the server.

use std::io::{BufRead, BufReader};

use serde_json::Value;
use ureq::http::{Request, Response};
use ureq::{Agent, Body};

use super::{PATIENCE, eventually, eventually_equal};

pub(crate) struct Http {
    pub(crate) address: String,
    /// Sent with every request, except those of `get_with_header` and `events`.
    pub(crate) token: Option<&'static str>,
    agent: Agent,
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) content_type: String,
    pub(crate) body: String,
}

impl Reply {
    fn read(mut response: Response<Body>) -> Result<Self, ureq::Error> {
        let content_type = response.body().mime_type().unwrap_or_default().to_owned();
        Ok(Self { status: response.status().as_u16(), content_type, body: response.body_mut().read_to_string()? })
    }

    pub(crate) fn ok(self) -> Result<Self, String> {
        if self.status == 200 { Ok(self) } else { Err(format!("{self:?}")) }
    }

    #[track_caller]
    pub(crate) fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.body);
        if status >= 400 {
            assert_eq!(self.content_type, "application/problem+json");
        }
        self
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

impl Http {
    pub(crate) fn new(address: &str) -> Self {
        // No pooled connections: they would outlive a killed server.
        let config = Agent::config_builder().proxy(None).max_idle_connections(0).http_status_as_error(false);
        let agent = config.timeout_global(Some(PATIENCE)).build().new_agent();
        Self { address: address.to_owned(), token: None, agent }
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub(crate) fn try_get(&self, path: &str) -> Result<Reply, String> {
        self.try_request("GET", path, "")
    }

    pub(crate) fn try_request(&self, method: &str, path: &str, body: &str) -> Result<Reply, String> {
        let mut request = Request::builder().method(method).uri(self.url(path));
        if let Some(token) = self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let response = match method {
            "PUT" | "POST" => self.agent.run(request.body(body).unwrap()),
            _ => self.agent.run(request.body(()).unwrap()),
        };
        response.and_then(Reply::read).map_err(|error| error.to_string())
    }

    #[track_caller]
    pub(crate) fn request(&self, method: &str, path: &str) -> Reply {
        self.try_request(method, path, "").unwrap()
    }

    /// Asks again after a 503, as the API tells its clients to.
    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Reply {
        eventually(&format!("{path} is available"), || match self.try_get(path).unwrap() {
            Reply { status: 503, body, .. } => Err(body),
            reply => Ok(reply),
        })
    }

    /// The value of a metric without labels.
    #[track_caller]
    pub(crate) fn metric(&self, name: &str) -> u64 {
        let text = self.get("/metrics").expect(200).body;
        text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok()).expect(name)
    }

    pub(crate) fn get_with_header(&self, path: &str, name: &str, value: &str) -> Reply {
        self.agent.get(self.url(path)).header(name, value).call().and_then(Reply::read).unwrap()
    }

    /// `job` may have a query string.
    pub(crate) fn put_job(&self, job: &str, sql: &str) -> Reply {
        self.try_request("PUT", &format!("/v1/jobs/{job}"), sql).unwrap()
    }

    pub(crate) fn delete_job(&self, job: &str) -> Reply {
        self.request("DELETE", &format!("/v1/jobs/{job}"))
    }

    /// Asks for `pause`, `rescale?shards=2` or the like, which may not be done yet when this returns.
    #[track_caller]
    pub(crate) fn order(&self, job: &str, order: &str) {
        let reply = self.request("POST", &format!("/v1/jobs/{job}/{order}"));
        assert!(matches!(reply.status, 200 | 202), "{order}: {reply:?}");
    }

    #[track_caller]
    pub(crate) fn job(&self, job: &str) -> Value {
        self.get(&format!("/v1/jobs/{job}")).expect(200).json()
    }

    /// Waits until the job runs with nothing pending, and gives its description.
    #[track_caller]
    pub(crate) fn await_settled(&self, job: &str) -> Value {
        eventually(&format!("{job} runs with nothing pending"), || {
            let job = self.job(job);
            let is_settled = job["status"] == "running" && job["pending"].as_array().unwrap().is_empty();
            if is_settled { Ok(job) } else { Err(job.to_string()) }
        })
    }

    /// Waits until the job fails with an error that mentions all of `parts`.
    #[track_caller]
    pub(crate) fn await_failure(&self, job: &str, parts: &[&str]) {
        eventually(&format!("{job} fails with {parts:?}"), || {
            let job = self.job(job);
            let says_why = job["error"].as_str().is_some_and(|error| parts.iter().all(|part| error.contains(part)));
            if job["status"] == "failing" && says_why { Ok(()) } else { Err(job.to_string()) }
        });
    }

    /// Deploys a new job, and waits until it runs.
    #[track_caller]
    pub(crate) fn deploy(&self, job: &str, sql: &str) {
        self.put_job(job, sql).expect(201);
        self.await_job(job, "status", "running");
    }

    #[track_caller]
    pub(crate) fn await_job(&self, job: &str, field: &str, expected: impl Into<Value>) {
        let expected = expected.into();
        eventually_equal(&format!("the {field} of {job} is {expected}"), &expected, || self.job(job)[field].clone());
    }

    /// Every page of a view. `query` is a query string without its `?`.
    #[track_caller]
    pub(crate) fn rows(&self, job: &str, view: &str, query: &str) -> Vec<Value> {
        let first = format!("/v1/jobs/{job}/views/{view}?{query}");
        let (mut rows, mut path) = (Vec::new(), first.clone());
        loop {
            let page = self.get(&path).expect(200).json();
            rows.extend(page["rows"].as_array().unwrap().iter().cloned());
            let Some(cursor) = page["next"].as_str() else { return rows };
            path = format!("{first}&cursor={}", percent_encoded(cursor));
        }
    }

    /// The name and the data of each server-sent event.
    pub(crate) fn events(&self, path: &str) -> impl Iterator<Item = (String, String)> + use<> {
        Self::events_in(self.agent.get(self.url(path)).call().unwrap().into_body())
    }

    /// The events of a query. `parameters` is a query string without its `?`.
    pub(crate) fn query(&self, parameters: &str, sql: &str) -> impl Iterator<Item = (String, String)> + use<> {
        let mut request = self.agent.post(self.url(&format!("/v1/queries?{parameters}")));
        if let Some(token) = self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        Self::events_in(request.send(sql).unwrap().into_body())
    }

    fn events_in(body: Body) -> impl Iterator<Item = (String, String)> + use<> {
        assert_eq!(body.mime_type(), Some("text/event-stream"));
        let mut name = String::new();
        BufReader::new(body.into_reader()).lines().filter_map(move |line| {
            let line = line.unwrap();
            line.strip_prefix("event:").inspect(|given| name = given.trim().to_owned());
            line.strip_prefix("data:").map(|data| (name.clone(), data.trim_start().to_owned()))
        })
    }
}

pub(crate) fn percent_encoded(text: &str) -> String {
    let encode = |byte: u8| if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("%{byte:02X}") };
    text.bytes().map(encode).collect()
}
