//! The commands that serve until they are told to stop: `demo`, `dev`, `broker` and `processor`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;
use trift_api::Program;
use trift_broker::Broker;
use trift_config::broker::{BrokerSettings, OWN_PROCESSOR};
use trift_config::processor::ProcessorSettings;
use trift_config::{address, memory};
use trift_node::{JobFile, Processor, StartError};

use crate::cli::{BrokerArgs, DemoArgs, DevArgs, Exposure, JobFlags, ProcessorArgs};
use crate::script::Script;
use crate::watch::Watcher;
use crate::{open_files, own_processor, process_metrics, signals, spare_memory};

/// How long an exit waits for blocking calls that an interrupted start left behind.
const ABANDONED_WORK_WAIT: Duration = Duration::from_secs(2);

pub(crate) fn demo(args: DemoArgs) -> Result<()> {
    // Signals are caught before the temporary folder exists, so that none can leave it behind.
    let host = Host::new(args.exposure)?;
    let temporary;
    let data_dir = match &args.data_dir {
        Some(folder) => folder,
        None => {
            temporary = tempfile::Builder::new().prefix("trift-demo-").tempdir().map_err(|cause| {
                anyhow!("cannot create a temporary folder: {cause}. Name a writable one with --data-dir")
            })?;
            temporary.path()
        }
    };
    host.serve(Node {
        broker: Some(args.broker.settings(data_dir, &args.security)),
        processor: Some(args.processor.settings(data_dir, &args.security)),
        jobs: vec![Script { path: "demo.sql".into(), sql: include_str!("../examples/demo.sql").to_owned() }],
        program: Program::default(),
        watcher: None,
        greeting: Some(demo_greeting),
    })
}

fn demo_greeting(url: &str) -> String {
    format!(
        "
Trift is running. Open the console at {url}/

The job `demo` writes generated orders to the Kafka topic `orders`, and reads them back into two views.
Run these twice, and see the numbers move:

  curl {url}/v1/jobs/demo/views/product_totals
  curl {url}/v1/jobs/demo/views/sales_per_5_seconds

Ctrl-C stops it.
"
    )
}

pub(crate) fn dev(args: DevArgs, program: Program) -> Result<()> {
    let data_dir = &args.storage.data_dir;
    let (jobs, watcher) = jobs_or_watcher(&args.jobs)?;
    Host::new(args.exposure)?.serve(Node {
        broker: Some(args.broker.settings(data_dir, &args.security)),
        processor: Some(ProcessorSettings {
            replace: args.jobs.replace,
            ..args.processor.settings(data_dir, &args.security)
        }),
        jobs,
        program,
        watcher,
        greeting: None,
    })
}

pub(crate) fn broker(args: BrokerArgs) -> Result<()> {
    let settings = BrokerSettings {
        http_addr: Some(args.http_addr),
        ..args.broker.settings(&args.storage.data_dir, &args.security)
    };
    let settings = args.membership.added_to(settings);
    Host::new(args.exposure)?.serve(Node {
        broker: Some(settings),
        processor: None,
        jobs: Vec::new(),
        program: Program::default(),
        watcher: None,
        greeting: None,
    })
}

pub(crate) fn processor(args: ProcessorArgs, program: Program) -> Result<()> {
    let settings = ProcessorSettings {
        brokers: args.brokers,
        kafka_security: args.login.read(&args.security.tls)?,
        advertise_http: args.advertise_http,
        peer_name: args.peer_name,
        replace: args.jobs.replace,
        ..args.processor.settings(&args.storage.data_dir, &args.security)
    };
    let (jobs, watcher) = jobs_or_watcher(&args.jobs)?;
    Host::new(args.exposure)?.serve(Node {
        broker: None,
        processor: Some(settings),
        jobs,
        program,
        watcher,
        greeting: None,
    })
}

/// Watched files are left to the watcher from the first, so that none can fail the start.
fn jobs_or_watcher(flags: &JobFlags) -> Result<(Vec<Script>, Option<Watcher>)> {
    if flags.watch {
        Ok((Vec::new(), Some(Watcher::new(flags.paths.clone(), flags.replace)?)))
    } else {
        Ok((Script::read_jobs(&flags.paths)?, None))
    }
}

/// The threads that a node runs on, and its rules for listening and stopping.
struct Host {
    runtime: Runtime,
    stop: CancellationToken,
    exposure: Exposure,
}

impl Host {
    fn new(exposure: Exposure) -> Result<Self> {
        open_files::raise_limit();
        process_metrics::note_start();
        let runtime = Runtime::new().map_err(|cause| anyhow!("cannot start threads: {cause}"))?;
        let stop = signals::stop_request(&runtime).map_err(|cause| anyhow!("cannot listen for signals: {cause}"))?;
        Ok(Self { runtime, stop, exposure })
    }

    fn serve(self, mut node: Node) -> Result<()> {
        if let Some(broker) = &node.broker {
            for listener in broker.all_listeners().iter().filter(|listener| !listener.security.authenticates()) {
                self.exposure
                    .allow(if listener.name.is_empty() { "--kafka-addr" } else { "--listener" }, &listener.address)?;
            }
            for address in broker.raft_addr.iter().filter(|_| broker.cluster_secret_file.is_none()) {
                self.exposure.allow("--raft-addr", address)?;
            }
            for address in broker.http_addr.iter().filter(|_| !broker.http_security.authenticates()) {
                self.exposure.allow("--http-addr", address)?;
            }
        }
        if let Some(processor) = &mut node.processor {
            if !processor.http_security.authenticates() {
                self.exposure.allow("--http-addr", &processor.http_addr)?;
            }
            spare_memory::return_beyond(memory::budget(processor.memory_mib));
            if let Some(broker) = &mut node.broker {
                processor.kafka_security = own_processor::admit(broker)?;
            }
        }
        if let Some(bytes) = memory::available() {
            tracing::info!("sized for CPUs: {}, memory: {} MiB", self.runtime.metrics().num_workers(), bytes >> 20);
            if let Some(broker) = &mut node.broker {
                broker.fit_into(if node.processor.is_some() { bytes / 2 } else { bytes });
            }
        }
        let outcome = self.runtime.block_on(node.run(&self.stop));
        self.runtime.shutdown_timeout(ABANDONED_WORK_WAIT);
        outcome
    }
}

/// What one process serves. A processor beside a broker uses that broker, over the Kafka protocol like any client.
struct Node {
    broker: Option<BrokerSettings>,
    processor: Option<ProcessorSettings>,
    jobs: Vec<Script>,
    program: Program,
    watcher: Option<Watcher>,
    /// Printed once the REST API answers, given its URL.
    greeting: Option<fn(&str) -> String>,
}

impl Node {
    async fn run(mut self, stop: &CancellationToken) -> Result<()> {
        let Some(settings) = self.broker.take() else { return self.run_processor(None, stop).await };
        let Some(started) = stop.run_until_cancelled(Broker::start(settings)).await else { return Ok(()) };
        let broker = Arc::new(started?);
        broker.serve_host_metrics(process_metrics::text);
        tracing::info!("serving Kafka on {}", broker.kafka_addr());
        // The broker outlives the processor, which needs it to finish its last transactions.
        let outcome = tokio::select! {
            outcome = self.run_processor(Some(&broker), stop) => outcome,
            failure = broker.failure() => Err(failure.into()),
        };
        // Only a scrape of the metrics can still share the broker, and dropping it stops it too.
        if let Some(broker) = Arc::into_inner(broker) {
            broker.shutdown().await;
        }
        outcome
    }

    /// Returns once a stop is requested and the processor, if there is one, has stopped.
    async fn run_processor(self, broker: Option<&Arc<Broker>>, stop: &CancellationToken) -> Result<()> {
        let Some(mut settings) = self.processor else {
            stop.cancelled().await;
            return Ok(());
        };
        if let Some(broker) = broker {
            let bound = broker.listener_addr(OWN_PROCESSOR).unwrap_or(broker.kafka_addr());
            settings.brokers = address::from_this_machine(bound).to_string();
        }
        let scheme = if settings.http_security.tls.is_some() { "https" } else { "http" };
        let watched = broker.map(Arc::downgrade).unwrap_or_default();
        let more_metrics = Box::new(move || {
            let of_broker = watched.upgrade().map(|broker| broker.metrics_text()).unwrap_or_default();
            format!("{of_broker}{}", process_metrics::text())
        });
        let jobs = self.jobs.iter().map(|script| JobFile { name: script.job_name(), sql: script.sql.clone() });
        let in_rust = self.program.jobs.iter().cloned().map(|(name, sql)| JobFile { name, sql });
        let (jobs, library) = (jobs.chain(in_rust).collect(), self.program.library.clone());
        let registry = broker.map(|broker| broker.registry_routes());
        let starting = Processor::start(settings, jobs, library, Some(more_metrics), registry);
        let Some(started) = stop.run_until_cancelled(starting).await else { return Ok(()) };
        let processor = started.map_err(|error| explain(error, &self.jobs, &self.program))?;
        if let Some(broker) = broker {
            broker.announce_registry(scheme, processor.http_addr());
        }
        tracing::info!("serving REST on {scheme}://{}", processor.http_addr());
        if let Some(greeting) = self.greeting {
            println!("{}", greeting(&format!("{scheme}://{}", address::from_this_machine(processor.http_addr()))));
        }
        if let Some(watcher) = self.watcher {
            stop.run_until_cancelled(watcher.run(processor.watched_jobs())).await;
        }
        stop.cancelled().await;
        processor.shutdown().await;
        Ok(())
    }
}

fn explain(failure: StartError, scripts: &[Script], program: &Program) -> anyhow::Error {
    let StartError::Sql { job, error } = &failure else { return failure.into() };
    let in_file = scripts.iter().find(|script| script.job_name() == *job).map(|script| script.explain(error));
    in_file.or_else(|| program.explain(job, error).map(Into::into)).unwrap_or_else(|| failure.into())
}
