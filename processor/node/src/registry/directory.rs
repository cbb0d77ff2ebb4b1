//! Which registry a table means. SQL is untrusted, so its `url` only chooses among those that the operator has named.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use trift_config::address::from_this_machine;
use trift_config::credentials::TlsFiles;
use trift_config::processor::ProcessorSettings;
use trift_config::registry::RegistryUrl;
use trift_connectors::{SinkSpec, SourceSpec};
use trift_sql::{Plan, SqlError};
use trift_trust::{HttpClient, http_client};

use super::transport::{Route, TIMEOUT, Transport, credential};
use crate::node::Node;

const BROKER_SETTING: &str = "schema.registry.url";

pub(crate) struct Directory {
    configured: Vec<RegistryUrl>,
    auth_file: Option<PathBuf>,
    tls: TlsFiles,
    /// This node's port, which serves the registry if the broker is in this process.
    own_port: Vec<RegistryUrl>,
    /// All that brokers have ever given, so that a table may name a broker that is down now.
    announced: Mutex<Vec<RegistryUrl>>,
    /// For HTTP and for HTTPS. Reading the system's certificates takes a while, so each is made when first needed.
    clients: Mutex<[Option<HttpClient>; 2]>,
    runtime: Handle,
}

impl Directory {
    pub(crate) fn new(settings: &ProcessorSettings, http_addr: SocketAddr) -> Result<Self> {
        let registries = &settings.schema_registries;
        let parse =
            |url: &String| RegistryUrl::parse(url).map_err(|rule| anyhow!("cannot use --schema-registry: {rule}"));
        registries.auth_file.as_deref().map(credential).transpose()?;
        let scheme = if settings.http_security.tls.is_some() { "https" } else { "http" };
        let own_port = [from_this_machine(http_addr).to_string()].into_iter().chain(settings.advertise_http.clone());
        Ok(Self {
            configured: registries.urls.iter().map(parse).collect::<Result<_>>()?,
            auth_file: registries.auth_file.clone(),
            tls: registries.tls.clone(),
            own_port: own_port
                .filter_map(|address| RegistryUrl::parse(&format!("{scheme}://{address}")).ok())
                .collect(),
            announced: Mutex::default(),
            clients: Mutex::default(),
            runtime: Handle::current(),
        })
    }

    pub(super) fn transport(&self, route: Route) -> Result<Transport> {
        let is_secure = matches!(&route, Route::Http(urls) if urls.iter().any(RegistryUrl::is_secure));
        let client = match &mut self.clients.lock()[usize::from(is_secure)] {
            Some(client) => client.clone(),
            none => none.insert(http_client(is_secure.then_some(&self.tls), TIMEOUT)?).clone(),
        };
        Ok(Transport { route, client, auth_file: self.auth_file.clone(), runtime: self.runtime.clone() })
    }
}

impl Node {
    /// The outer error is the brokers', and may pass.
    pub(crate) fn check_registries(&self, plan: &Plan) -> Result<Result<(), SqlError>> {
        let read = plan.sources.iter().filter_map(|source| match &source.spec {
            SourceSpec::Topics { layout, .. } => Some((source.position, layout)),
            _ => None,
        });
        let written = plan.sinks.iter().filter_map(|sink| match &sink.spec {
            SinkSpec::Topic { layout, .. } => Some((sink.position, layout)),
            _ => None,
        });
        let mut allowed = Vec::new();
        for (position, layout) in read.chain(written) {
            for url in layout.avro_options().filter_map(|options| options.url.as_deref()) {
                if !allowed.contains(&url)
                    && let Err(message) = self.route_to_registry(Some(url))?
                {
                    return Ok(Err(SqlError { position, message }));
                }
                allowed.push(url);
            }
        }
        Ok(Ok(()))
    }

    /// The inner error refuses the `url`.
    pub(super) fn route_to_registry(&self, url: Option<&str>) -> Result<Result<Route, String>> {
        let directory = &self.registries;
        let named = match url {
            Some(url) => RegistryUrl::list(url).map_err(|rule| anyhow!(rule))?,
            None => directory.configured.iter().take(1).cloned().collect(),
        };
        // The operator's spelling is the one that is called.
        let configured = named.iter().map(|url| directory.configured.iter().find(|known| *known == url).cloned());
        if let Some(urls) = configured.collect::<Option<Vec<_>>>().filter(|urls| !urls.is_empty()) {
            return Ok(Ok(Route::Http(urls)));
        }
        let own_port = if self.own_registry.is_some() { directory.own_port.as_slice() } else { &[] };
        let own_route = self.own_registry.clone().map(Route::InProcess);
        if let Some(route) = own_route.clone().filter(|_| named.iter().all(|url| own_port.contains(url))) {
            return Ok(Ok(route));
        }
        let current = self.control.admin.broker_settings(BROKER_SETTING)?;
        let current: Vec<_> = current.iter().filter_map(|url| RegistryUrl::parse(url).ok()).collect();
        let mut announced = directory.announced.lock();
        announced.retain(|url| !current.contains(url));
        announced.extend(current.iter().cloned());
        if !named.iter().all(|url| announced.contains(url) || own_port.contains(url)) {
            let built_in = own_port.iter().chain(&current).next().map(|url| format!(", at {url}")).unwrap_or_default();
            return Ok(Err(format!(
                "the table's `url` names a schema registry that jobs may not use: start every processor with \
                 --schema-registry URL, or use the brokers' own{built_in}"
            )));
        }
        ensure!(
            own_route.is_some() || !current.is_empty(),
            "no broker tells where its schema registry is, which takes the DescribeConfigs permission on the cluster: \
             grant that, or start the processor with --schema-registry URL"
        );
        Ok(Ok(own_route.unwrap_or(Route::Http(current))))
    }
}
