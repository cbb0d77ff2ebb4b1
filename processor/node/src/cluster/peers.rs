//! The other nodes: who they are, what they last said, and how to ask them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use axum::body::{Body, Bytes};
use axum::http::{HeaderValue, Request, header};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use trift_config::processor::ProcessorSettings;
use trift_trust::{HttpClient, Tokens, http_client_for};

use super::{Member, NodeReport};
use crate::catalog::NodeId;
use crate::node::Node;

pub(crate) const REPORT_PATH: &str = "/internal/report";

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// While somebody waits for news.
const HURRIED_POLL_INTERVAL: Duration = Duration::from_millis(5);
const HURRY: Duration = Duration::from_millis(100);
const POLL_TIMEOUT: Duration = Duration::from_secs(2);
/// A leader acts only this long after it last asked the group, so one that wakes from a pause does nothing.
const LEADER_LEASE: Duration = Duration::from_secs(1);
/// Well above a page of rows with their cursors.
const MAX_ANSWER_BYTES: usize = 128 << 20;

pub(crate) struct Peers {
    pub(crate) own_id: NodeId,
    client: HttpClient,
    scheme: &'static str,
    own_token: Option<HeaderValue>,
    /// The leader first. Empty until this node has joined.
    members: watch::Sender<Arc<[Member]>>,
    confirmed: Mutex<Option<Instant>>,
    reports: Mutex<BTreeMap<NodeId, Arc<NodeReport>>>,
    hurried_until: watch::Sender<Instant>,
    news: watch::Sender<()>,
}

impl Peers {
    pub(crate) fn new(settings: &ProcessorSettings, tokens: &Tokens, news: watch::Sender<()>) -> Result<Self> {
        let security = &settings.http_security;
        Ok(Self {
            own_id: rand::random(),
            client: http_client_for(settings.peer_name.as_deref(), security.tls.as_ref(), POLL_TIMEOUT)?,
            scheme: if security.tls.is_some() { "https" } else { "http" },
            own_token: tokens.own(),
            members: Default::default(),
            confirmed: Default::default(),
            reports: Default::default(),
            hurried_until: watch::Sender::new(Instant::now()),
            news,
        })
    }

    pub(crate) fn members(&self) -> Arc<[Member]> {
        self.members.borrow().clone()
    }

    pub(super) fn set_members(&self, members: Vec<Member>) {
        if *self.members() != *members {
            let addresses: Vec<_> = members.iter().map(|member| member.address.as_str()).collect();
            tracing::info!("the processors are {}", addresses.join(", "));
            self.reports.lock().retain(|id, _| members.iter().any(|member| member.id == *id));
            self.members.send_replace(members.into());
            self.news.send_replace(());
        }
    }

    /// `asked` is when the group was asked and knew this node, or `None` if it is changing.
    pub(super) fn confirm(&self, asked: Option<Instant>) {
        *self.confirmed.lock() = asked;
    }

    pub(crate) fn is_leader(&self) -> bool {
        self.confirmed.lock().is_some_and(|asked| asked.elapsed() < LEADER_LEASE)
            && self.members.borrow().first().is_some_and(|leader| leader.id == self.own_id)
    }

    /// Of those that answered when last asked.
    pub(crate) fn reports(&self) -> BTreeMap<NodeId, Arc<NodeReport>> {
        self.reports.lock().clone()
    }

    /// Has reports come as fast as they can, for a moment.
    pub(crate) fn hurry(&self) {
        self.hurried_until.send_replace(Instant::now() + HURRY);
    }

    /// The body of a successful answer. `credential` is the `Authorization` to send.
    pub(crate) async fn get(&self, node: NodeId, path: &str, credential: Option<&HeaderValue>) -> Result<Body> {
        let members = self.members();
        let member = members.iter().find(|member| member.id == node).context("a shard is moving to another node")?;
        let mut request = Request::get(format!("{}://{}{path}", self.scheme, member.address)).body(Body::empty())?;
        request.headers_mut().extend(credential.map(|credential| (header::AUTHORIZATION, credential.clone())));
        let answer = self.client.request(request).await;
        let answer = answer.with_context(|| format!("cannot reach the processor at {}", member.address))?;
        let (status, body) = (answer.status(), Body::new(answer.into_body()));
        if !status.is_success() {
            let problem: serde_json::Value = serde_json::from_slice(&Self::read(body).await?).unwrap_or_default();
            bail!(
                "the processor at {} says: {}",
                member.address,
                problem["detail"].as_str().unwrap_or(status.as_str())
            );
        }
        Ok(body)
    }

    pub(crate) async fn read(body: Body) -> Result<Bytes> {
        axum::body::to_bytes(body, MAX_ANSWER_BYTES).await.context("another processor's answer broke off")
    }

    async fn ask_for_report(&self, node: NodeId) -> Result<NodeReport> {
        let body = self.get(node, REPORT_PATH, self.own_token.as_ref()).await?;
        let report: NodeReport = serde_json::from_slice(&Self::read(body).await?)?;
        ensure!(report.node == node, "another processor answers at its address");
        Ok(report)
    }

    async fn poll(&self, peer: &Member) {
        /// Any dead node fails to answer until its session ends.
        const FAILURES_BEFORE_WARNING: u32 = 40;
        let (mut hurried_until, mut failures) = (self.hurried_until.subscribe(), 0);
        loop {
            match timeout(POLL_TIMEOUT, self.ask_for_report(peer.id)).await.unwrap_or_else(|late| Err(late.into())) {
                Ok(report) => {
                    failures = 0;
                    self.reports.lock().insert(peer.id, Arc::new(report));
                    self.news.send_replace(());
                }
                Err(error) => {
                    failures += 1;
                    if failures == FAILURES_BEFORE_WARNING {
                        tracing::warn!("{} gets no shards: {error:#}. Check its --advertise-http", peer.address);
                    }
                    self.reports.lock().remove(&peer.id);
                    sleep(POLL_INTERVAL).await;
                    continue;
                }
            }
            sleep(HURRIED_POLL_INTERVAL).await;
            let _ = timeout(POLL_INTERVAL, hurried_until.wait_for(|until| Instant::now() < *until)).await;
        }
    }
}

/// Never returns.
pub(crate) async fn poll_peers(node: Arc<Node>) {
    let mut members = node.peers.members.subscribe();
    loop {
        let mut polls = JoinSet::new();
        for peer in members.borrow_and_update().iter().filter(|member| member.id != node.peers.own_id) {
            let (node, peer) = (node.clone(), peer.clone());
            polls.spawn(async move { node.peers.poll(&peer).await });
        }
        // The node holds the sender, so this cannot fail.
        let _ = members.changed().await;
    }
}
