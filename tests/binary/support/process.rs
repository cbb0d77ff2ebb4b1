//! `trift` processes, and the faults that can be done to them.

use std::fs::{self, File};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;

use super::http::Http;
use super::kafka::Kafka;
use super::{assert_mentions, eventually};

pub(crate) const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
const BINARY: &str = env!("CARGO_BIN_EXE_trift");

/// The binary, with none of the caller's own settings.
pub(crate) fn trift(arguments: &[&str]) -> Command {
    without_settings(BINARY, arguments)
}

/// The binary, or one of this package's examples, which a plain `cargo test` builds too.
#[derive(Clone, Copy, Default)]
pub(crate) struct Program {
    pub(crate) example: Option<&'static str>,
    /// Its variable `BUILD`.
    pub(crate) build: &'static str,
}

impl Program {
    pub(crate) fn command(self, arguments: &[&str]) -> Command {
        let Some(example) = self.example else { return trift(arguments) };
        let path = Path::new(BINARY).with_file_name("examples").join(example);
        assert!(path.exists(), "run `cargo build --examples` first");
        let mut command = without_settings(path.to_str().unwrap(), arguments);
        command.env("BUILD", self.build);
        command
    }
}

fn without_settings(program: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"TRIFT_")) {
        command.env_remove(name);
    }
    command.args(arguments).env_remove("RUST_LOG").env("RUST_BACKTRACE", "1").stdin(Stdio::null());
    command
}

/// A loopback port that stays ours while its server is down.
///
/// It lies below the range of outgoing connections, and its UDP twin is held as a lock against other test processes.
pub(crate) struct Port(UdpSocket);

impl Port {
    pub(crate) fn reserve() -> Self {
        const FIRST: u32 = 10_000;
        const COUNT: u32 = 9_000;
        static TRIED: AtomicU32 = AtomicU32::new(0);
        let mut candidates = (0..COUNT).map(|_| {
            let number = (std::process::id() % COUNT * 200 + TRIED.fetch_add(1, Ordering::Relaxed)) % COUNT;
            format!("127.0.0.1:{}", FIRST + number)
        });
        let lock = candidates.find_map(|at| UdpSocket::bind(&at).ok().filter(|_| TcpListener::bind(&at).is_ok()));
        Self(lock.expect("a free port"))
    }

    pub(crate) fn address(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }
}

/// A running process. It is killed when dropped, and shows its log if the test failed.
pub(crate) struct Process {
    child: Child,
    output: TempDir,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let output = TempDir::new().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        let child = command.stdout(file("stdout")).stderr(file("stderr")).spawn().unwrap();
        Self { child, output }
    }

    pub(crate) fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub(crate) fn stderr(&self) -> String {
        self.read("stderr")
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(name)).unwrap()).into_owned()
    }

    /// Waits for `marker` in the log, and returns the word after it.
    pub(crate) fn logged_after(&mut self, marker: &str) -> String {
        eventually(&format!("the log says {marker:?}"), || {
            self.assert_alive();
            let log = self.stderr();
            let word = log.split_once(marker).and_then(|(_, rest)| rest.split_once(char::is_whitespace));
            word.map(|(word, _)| word.to_owned()).ok_or_else(|| log.clone())
        })
    }

    pub(crate) fn assert_alive(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "the process has exited");
    }

    /// Sends a signal, named as for `kill -s`.
    pub(crate) fn signal(&self, signal: &str) {
        let kill = format!("kill -s {signal} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// From now on, a write beyond this place in any file fails.
    pub(crate) fn limit_file_size(&self, bytes: u64) {
        let arguments = [format!("--pid={}", self.child.id()), format!("--fsize={bytes}")];
        assert!(Command::new("prlimit").args(arguments).status().unwrap().success());
    }

    /// Sends a signal, and expects a clean exit.
    pub(crate) fn stop_with(&mut self, signal: &str) {
        self.signal(signal);
        self.expect_success();
    }

    /// Waits for the crash that [`Server::spawn_to_crash`] has arranged.
    #[track_caller]
    pub(crate) fn expect_crash(&mut self, point: &str) {
        assert_eq!(self.exit_status().signal(), Some(libc::SIGABRT));
        assert_mentions(&self.stderr(), &[&format!("crashing at {point}\n")]);
    }

    /// `kill -9`.
    pub(crate) fn kill(&mut self) {
        self.assert_alive();
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        self.assert_no_panic();
    }

    /// Waits for a successful exit, and returns standard output.
    pub(crate) fn expect_success(&mut self) -> String {
        let status = self.exit_status();
        assert!(status.success(), "{status}");
        self.stdout()
    }

    /// Waits for an orderly failure whose closing message mentions all of `parts`.
    #[track_caller]
    pub(crate) fn expect_failure(&mut self, parts: &[&str]) {
        let status = self.exit_status();
        assert!(matches!(status.code(), Some(1 | 2)), "{status}");
        let log = format!("\n{}", self.stderr());
        let (_, message) = log.rsplit_once("\nerror: ").expect("a closing error message");
        assert_mentions(message, parts);
        assert!(!message.to_lowercase().contains("backtrace"));
    }

    pub(crate) fn exit_status(&mut self) -> ExitStatus {
        let status = eventually("the process exits", || self.child.try_wait().unwrap().ok_or("it runs".to_owned()));
        self.assert_no_panic();
        status
    }

    fn assert_no_panic(&self) {
        assert!(!self.stderr().contains("panicked at"), "a thread of the process panicked");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only for a process that is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.stderr();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("--- end of the log of process {} ---", self.child.id());
            eprintln!("{}", lines[lines.len().saturating_sub(60)..].join("\n"));
        } else {
            self.assert_no_panic();
        }
    }
}

/// A `dev`, `broker` or `processor` node, which keeps its addresses and its folder across restarts.
pub(crate) struct Server {
    pub(crate) process: Process,
    pub(crate) http: Http,
    pub(crate) kafka: Kafka,
    pub(crate) program: Program,
    arguments: Vec<String>,
    home: TempDir,
    _ports: [Port; 2],
}

impl Server {
    pub(crate) fn dev(extra: &[&str]) -> Self {
        Self::start("dev", None, extra)
    }

    pub(crate) fn broker(extra: &[&str]) -> Self {
        Self::start("broker", None, extra)
    }

    pub(crate) fn processor(broker: &Server) -> Self {
        Self::processor_of(&broker.kafka)
    }

    pub(crate) fn processor_with(broker: &Server, extra: &[&str]) -> Self {
        Self::start("processor", Some(&broker.kafka.address), extra)
    }

    pub(crate) fn processor_of(kafka: &Kafka) -> Self {
        Self::start("processor", Some(&kafka.address), &[])
    }

    pub(crate) fn processor_built(program: Program, broker: &Server) -> Self {
        let mut server = Self::spawn_built(program, "processor", Some(&broker.kafka.address), Vec::new(), &[]);
        server.wait_until_ready();
        server
    }

    fn start(subcommand: &str, brokers: Option<&str>, extra: &[&str]) -> Self {
        let mut server = Self::spawn(subcommand, brokers, Vec::new(), extra);
        server.wait_until_ready();
        server
    }

    /// Does not wait for the node. It gets `lasting` at every start, and `extra` at this one.
    pub(super) fn spawn(subcommand: &str, brokers: Option<&str>, lasting: Vec<String>, extra: &[&str]) -> Self {
        Self::spawn_built(Program::default(), subcommand, brokers, lasting, extra)
    }

    fn spawn_built(
        program: Program,
        subcommand: &str,
        brokers: Option<&str>,
        lasting: Vec<String>,
        extra: &[&str],
    ) -> Self {
        let ports = [Port::reserve(), Port::reserve()];
        let http = Http::new(&ports[0].address());
        let (kafka_flag, kafka) = match brokers {
            Some(brokers) => ("--brokers", Kafka::new(brokers)),
            None => ("--kafka-addr", Kafka::new(&ports[1].address())),
        };
        let addresses = [subcommand, "--http-addr", &http.address, kafka_flag, &kafka.address].map(String::from);
        let arguments = [addresses.to_vec(), lasting].concat();
        let home = TempDir::new().unwrap();
        let process = Process::spawn(command_in(program, home.path(), &arguments).args(extra));
        Self { process, http, kafka, program, arguments, home, _ports: ports }
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.home.path().join("trift-data")
    }

    /// Starts the stopped node again, with `extra` in place of the last start's extra arguments.
    pub(crate) fn spawn_again(&mut self, extra: &[&str]) {
        self.process = Process::spawn(command_in(self.program, self.home.path(), &self.arguments).args(extra));
    }

    /// Starts the stopped node again, to abort when its shards have reached `point` that many `times` between them.
    pub(crate) fn spawn_to_crash(&mut self, point: &str, times: u32, extra: &[&str]) {
        let mut command = self.command_after("ulimit -c 0");
        self.process = Process::spawn(command.args(extra).env("CRASH_TRIFT_AT", format!("{point}:{times}")));
    }

    /// Starts the stopped node again, so that it lives through [`Process::limit_file_size`].
    pub(crate) fn start_for_a_full_disk(&mut self) {
        self.process = Process::spawn(&mut self.command_after("trap '' XFSZ"));
        self.wait_until_ready();
    }

    fn command_after(&self, shell_command: &str) -> Command {
        let mut command = without_settings("sh", &["-c", &format!(r#"{shell_command} && exec "$0" "$@""#), BINARY]);
        command.args(&self.arguments).current_dir(&self.home);
        command
    }

    /// Removes the stopped node's folder.
    pub(crate) fn wipe(&self) {
        fs::remove_dir_all(self.data_dir()).unwrap();
    }

    pub(crate) fn start_again(&mut self, extra: &[&str]) {
        self.spawn_again(extra);
        self.wait_until_ready();
    }

    pub(crate) fn wait_until_ready(&mut self) {
        eventually("the server is ready", || {
            self.process.assert_alive();
            self.http.try_get("/readyz")?.ok()
        });
    }
}

fn command_in(program: Program, home: &Path, arguments: &[String]) -> Command {
    let mut command = program.command(&[]);
    command.args(arguments).current_dir(home);
    command
}

/// Writes a file, and returns its path as an argument.
pub(crate) fn write_file(folder: &TempDir, name: &str, text: &str) -> String {
    let path = folder.path().join(name);
    fs::write(&path, text).unwrap();
    path.to_str().unwrap().to_owned()
}
