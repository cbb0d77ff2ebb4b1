//! Plans a job's SQL and checks what it may touch. SQL is untrusted unless it came from this node's command line.

use std::path::{Component, Path, PathBuf};

use trift_connectors::{Generator, KafkaClientSpec, SinkSpec, SourceSpec, input_root, is_remote};
use trift_sql::{Library, Plan, PlanOptions, Position, SqlError, Target};

#[derive(Default)]
pub(crate) struct Admission {
    pub(crate) brokers: String,
    /// Without symbolic links.
    pub(crate) file_roots: Vec<PathBuf>,
    /// The same, or in S3.
    pub(crate) output_roots: Vec<PathBuf>,
    /// The canonical text of the scripts named on the command line. Nothing in a topic can claim this trust.
    pub(crate) trusted_scripts: Vec<String>,
    pub(crate) library: Library,
}

pub(crate) fn plan(sql: &str) -> Result<Plan, SqlError> {
    trift_sql::plan(sql, &PlanOptions { target: Target::Cluster })
}

/// Gives a job's notices, after the checks that need no processor. Any file counts as readable, and any
/// function as present.
pub fn check_job(sql: &str) -> Result<Vec<String>, SqlError> {
    let plan = plan(sql)?;
    let trusted_scripts = vec![plan.canonical_text.clone()];
    Admission { trusted_scripts, ..Admission::default() }.check_access(&plan, &plan)?;
    Ok([plan.notices, plan.explanations].concat())
}

impl Admission {
    pub(crate) fn admit(&self, sql: &str) -> Result<Plan, SqlError> {
        let mut plan = plan(sql)?;
        self.check(&plan, &plan)?;
        self.add_notices(&mut plan);
        Ok(plan)
    }

    /// `plan` is `script`, or a part of the job that `script` was last deployed as. It gets its Rust code here.
    pub(crate) fn check(&self, plan: &Plan, script: &Plan) -> Result<(), SqlError> {
        self.check_access(plan, script).and_then(|()| self.library.bind(plan))
    }

    fn check_access(&self, plan: &Plan, script: &Plan) -> Result<(), SqlError> {
        let is_trusted = |file: &Path| {
            let reads = |spec: &SourceSpec| matches!(spec, SourceSpec::Files { path, .. } if path == file);
            self.trusted_scripts.contains(&script.canonical_text) && script.sources.iter().any(|it| reads(&it.spec))
        };
        for source in &plan.sources {
            let refuse = |message| SqlError { position: source.position, message };
            match &source.spec {
                SourceSpec::Topics { topics, .. } => {
                    topics.iter().try_for_each(|it| check_topic(it)).map_err(refuse)?
                }
                SourceSpec::Files { path, .. } if !is_trusted(path) => self.check_path(path).map_err(refuse)?,
                SourceSpec::Files { .. } => {}
                SourceSpec::Generated(spec) => drop(Generator::new(spec, 0).map_err(refuse)?),
            }
        }
        for sink in &plan.sinks {
            let is_trusted = |folder: &Path| {
                let writes = |spec: &SinkSpec| matches!(spec, SinkSpec::Files { path, .. } if path == folder);
                self.trusted_scripts.contains(&script.canonical_text) && script.sinks.iter().any(|it| writes(&it.spec))
            };
            let allowed = match &sink.spec {
                SinkSpec::Topic { topic, .. } => check_topic(topic),
                SinkSpec::Files { path, .. } if !is_trusted(path) => self.check_output(path),
                _ => Ok(()),
            };
            allowed.map_err(|message| SqlError { position: sink.position, message })?;
        }
        Ok(())
    }

    pub(crate) fn add_notices(&self, plan: &mut Plan) {
        for source in &plan.sources {
            if let SourceSpec::Topics { client, .. } = &source.spec {
                plan.notices.extend(self.servers_notice(client, source.position));
            }
        }
        for sink in &plan.sinks {
            if let SinkSpec::Topic { client, .. } = &sink.spec {
                plan.notices.extend(self.servers_notice(client, sink.position));
            }
        }
        plan.notices.append(&mut plan.explanations);
    }

    /// The answer is the same for a path that does not exist, so that it tells nothing of files outside the roots.
    fn check_path(&self, path: &Path) -> Result<(), String> {
        // A name with a wildcard in it may be a link too.
        if is_under(&self.file_roots, if path.exists() { path } else { input_root(path) }) && !climbs(path) {
            return Ok(());
        }
        Err(format!(
            "`{}` is no file or folder under a root that deployed jobs may read: start the processor with --file-root DIR, \
             or name this job's file on its command line",
            path.display()
        ))
    }

    fn check_output(&self, folder: &Path) -> Result<(), String> {
        let whole = if is_remote(folder) { folder.into() } else { std::path::absolute(folder).unwrap_or_default() };
        let present = whole.ancestors().find(|it| is_remote(it) || it.symlink_metadata().is_ok());
        if present.is_some_and(|present| is_under(&self.output_roots, present)) && !climbs(folder) {
            return Ok(());
        }
        Err(format!(
            "`{}` is under no root that deployed jobs may write to: start the processor with --output-root DIR, or name \
             this job's file on its command line",
            folder.display()
        ))
    }

    fn servers_notice(&self, client: &KafkaClientSpec, position: Position) -> Option<String> {
        let differs = client.servers.as_ref().is_some_and(|servers| *servers != self.brokers);
        differs
            .then(|| format!("{position}: `properties.bootstrap.servers` is ignored: jobs use the processor's brokers"))
    }
}

fn climbs(path: &Path) -> bool {
    path.components().any(|part| part == Component::ParentDir)
}

/// Without symbolic links. A path in S3 has none.
pub(crate) fn real(path: &Path) -> std::io::Result<PathBuf> {
    if is_remote(path) { Ok(path.into()) } else { path.canonicalize() }
}

fn is_under(roots: &[PathBuf], path: &Path) -> bool {
    real(path).is_ok_and(|real| roots.iter().any(|root| real.starts_with(root)))
}

fn check_topic(topic: &str) -> Result<(), String> {
    let internal = trift_client::is_internal_topic(topic);
    if internal { Err(format!("topic `{topic}` is internal, and a job may not use it")) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(path: &Path) -> String {
        format!(
            "CREATE TABLE f (line STRING) WITH ('connector' = 'filesystem', 'path' = '{}', 'format' = 'raw');
             CREATE MATERIALIZED VIEW v AS SELECT line FROM f;",
            path.display()
        )
    }

    #[test]
    fn only_files_under_a_root_are_admitted() {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap();
        let (root, outside) = (home.join("root"), home.join("root-two"));
        std::fs::create_dir(&root).unwrap();
        for file in [&root.join("inside"), &outside] {
            std::fs::write(file, "text").unwrap();
        }
        std::os::unix::fs::symlink(&outside, root.join("link")).unwrap();
        let mut admission = Admission { file_roots: vec![root.clone()], ..Admission::default() };

        assert!(admission.admit(&reading(&root)).is_ok());
        assert!(admission.admit(&reading(&root.join("inside"))).is_ok());
        for path in [outside.clone(), root.join("link"), root.join("../root-two"), root.join("missing")] {
            assert!(admission.admit(&reading(&path)).unwrap_err().message.contains("--file-root"), "{path:?}");
        }
        admission.trusted_scripts.push(plan(&reading(&outside)).unwrap().canonical_text);
        assert!(admission.admit(&reading(&outside)).is_ok());
    }

    #[test]
    fn a_job_cannot_write_the_control_topic() {
        let sql = "CREATE TABLE g (v STRING) WITH ('connector' = 'datagen');
                   CREATE TABLE c (v STRING) WITH ('connector' = 'kafka', 'topic' = '_trift.jobs', 'format' = 'raw');
                   INSERT INTO c SELECT v FROM g;";
        let admission = Admission::default();
        assert!(admission.admit(sql).unwrap_err().message.contains("internal"));
    }

    #[test]
    fn a_job_writes_only_under_an_output_root() {
        let folder = tempfile::tempdir().unwrap();
        let (root, other) = (folder.path().canonicalize().unwrap().join("out"), folder.path().join("other"));
        [&root, &other].iter().for_each(|it| std::fs::create_dir(it).unwrap());
        std::os::unix::fs::symlink(&other, root.join("link")).unwrap();
        let output_roots = vec![root.clone(), "s3://bucket/out".into()];
        let admission = Admission { output_roots, file_roots: vec![other.clone()], ..Admission::default() };
        let admits = |path: &Path| {
            let table = format!("'connector' = 'filesystem', 'path' = '{}', 'format' = 'json'", path.display());
            admission.admit(&format!("CREATE TABLE o (n INT) WITH ({table}); INSERT INTO o SELECT 1")).is_ok()
        };
        assert!(admits(&root.join("new/deep")) && admits("s3://bucket/out/new".as_ref()));
        let refused = [other, root.join("link/new"), root.join("new/../../other"), "s3://bucket/outer".into()];
        refused.iter().for_each(|path| assert!(!admits(path), "{path:?}"));
    }
}
