//! Takes each setting from its flag, else from the environment, else from a TOML file.
//!
//! A setting is declared once, as a long flag: `--data-dir` is also `TRIFT_DATA_DIR` and the key `data_dir`. Values
//! from the lower layers are handed to the flag's own parser, so all three spellings accept the same things. A flag
//! with `hide_env` is an argument of one call, such as `--last`, and no setting.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Command, Parser};
use toml::{Spanned, Value};

const VARIABLE_PREFIX: &str = "TRIFT_";

/// The setting that names the TOML file. The command must declare it as a global flag of type `PathBuf`.
const FILE_KEY: &str = "config";

/// The Jaro similarity from which a known name is offered for an unknown one.
const SUGGESTION_THRESHOLD: f64 = 0.7;

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    /// A bad flag, or a request for help or the version.
    #[error(transparent)]
    Flags(#[from] clap::Error),
    #[error("cannot read the settings file {}: {cause}. Check --config and TRIFT_CONFIG", path.display())]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error("{origin}: {problem}")]
    Invalid { origin: String, problem: String },
}

/// Parses `arguments`, which begin with the program's name, and fills in what they leave out.
///
/// A setting of another subcommand is ignored, so that one file or environment can serve several. One that no
/// subcommand has is an error.
pub fn parse<P: Parser>(
    mut arguments: Vec<OsString>,
    environment: impl IntoIterator<Item = (OsString, OsString)>,
) -> Result<P, SettingsError> {
    let root = P::command();
    let given = root.clone().try_get_matches_from(&arguments)?;

    let mut known = BTreeSet::new();
    collect_keys(&root, &mut known);
    let mut settings = read_environment(environment, &known)?;
    known.remove(FILE_KEY);
    let file = given.get_one::<PathBuf>(FILE_KEY).cloned().or_else(|| settings.get(FILE_KEY)?.as_path());
    if let Some(path) = file {
        for (key, setting) in read_file(&path, &known)? {
            settings.entry(key).or_insert(setting);
        }
    }

    let mut level = Some((&root, &given));
    while let Some((command, matches)) = level {
        for flag in command.get_arguments() {
            let Some(setting) = key_of(flag).and_then(|key| settings.get(&key)) else { continue };
            if matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine) {
                continue;
            }
            let end_of_flags = arguments.iter().position(|argument| argument == "--").unwrap_or(arguments.len());
            arguments.splice(end_of_flags..end_of_flags, setting.as_arguments(flag)?);
            // Parsing after each addition tells which layer a bad value came from.
            root.clone().try_get_matches_from(&arguments).map_err(|error| setting.invalid(first_paragraph(&error)))?;
        }
        level = matches.subcommand().and_then(|(name, matches)| Some((command.find_subcommand(name)?, matches)));
    }
    Ok(P::try_parse_from(arguments)?)
}

/// A value from below the flags, and the words that tell a user where to find it.
struct Setting {
    origin: String,
    value: RawValue,
}

enum RawValue {
    /// For a repeatable flag, a list in the manner of `PATH`.
    Variable(OsString),
    File(Value),
}

impl Setting {
    fn invalid(&self, problem: impl Into<String>) -> SettingsError {
        SettingsError::Invalid { origin: self.origin.clone(), problem: problem.into() }
    }

    fn as_path(&self) -> Option<PathBuf> {
        match &self.value {
            RawValue::Variable(text) => Some(text.into()),
            RawValue::File(value) => value.as_str().map(PathBuf::from),
        }
    }

    fn as_arguments(&self, flag: &Arg) -> Result<Vec<OsString>, SettingsError> {
        let repeatable = matches!(flag.get_action(), ArgAction::Append);
        let values = match &self.value {
            RawValue::Variable(text) if repeatable && flag.get_value_hint() == clap::ValueHint::AnyPath => {
                std::env::split_paths(text).map(OsString::from).collect()
            }
            // Addresses hold colons, and certificates' subjects commas.
            RawValue::Variable(text) if repeatable => text.to_string_lossy().split(';').map(OsString::from).collect(),
            RawValue::Variable(text) => vec![text.clone()],
            RawValue::File(Value::Array(items)) if repeatable => {
                items.iter().map(|item| self.scalar(item)).collect::<Result<_, _>>()?
            }
            RawValue::File(value) => vec![self.scalar(value)?],
        };
        let prefix = OsString::from(format!("--{}=", flag.get_long().unwrap_or_default()));
        Ok(values.iter().map(|value| [prefix.as_os_str(), value].join(OsStr::new(""))).collect())
    }

    fn scalar(&self, value: &Value) -> Result<OsString, SettingsError> {
        match value {
            Value::String(text) => Ok(text.into()),
            Value::Integer(number) => Ok(number.to_string().into()),
            Value::Boolean(flag) => Ok(flag.to_string().into()),
            other => Err(self.invalid(format!("expected one string, integer or boolean, found {}", other.type_str()))),
        }
    }
}

fn key_of(flag: &Arg) -> Option<String> {
    flag.get_long().filter(|_| !flag.is_hide_env_set()).map(|name| name.replace('-', "_"))
}

fn collect_keys(command: &Command, keys: &mut BTreeSet<String>) {
    keys.extend(command.get_arguments().filter_map(key_of));
    for subcommand in command.get_subcommands() {
        collect_keys(subcommand, keys);
    }
}

fn read_environment(
    environment: impl IntoIterator<Item = (OsString, OsString)>,
    known: &BTreeSet<String>,
) -> Result<BTreeMap<String, Setting>, SettingsError> {
    let variable_for = |key: &str| format!("{VARIABLE_PREFIX}{}", key.to_uppercase());
    let mut settings = BTreeMap::new();
    for (name, value) in environment {
        let name = name.to_string_lossy();
        let Some(key) = name.strip_prefix(VARIABLE_PREFIX).map(str::to_lowercase) else { continue };
        // Compose and shell scripts pass an unset variable on as an empty one.
        if value.is_empty() || is_service_link(&name, &value.to_string_lossy()) {
            continue;
        }
        let setting = Setting { origin: format!("{name} in the environment"), value: RawValue::Variable(value) };
        if !known.contains(&key) || name != variable_for(&key) {
            return Err(setting.invalid(unknown(closest(&key, known).map(variable_for))));
        }
        settings.insert(key, setting);
    }
    Ok(settings)
}

/// Kubernetes gives every pod such variables for each service, so a service named `trift` or `trift-…` sets them.
fn is_service_link(name: &str, value: &str) -> bool {
    let words: Vec<&str> = name.split('_').collect();
    let is_protocol = |word: &str| ["tcp", "udp", "sctp"].iter().any(|protocol| word.eq_ignore_ascii_case(protocol));
    words.windows(2).any(|pair| matches!(pair, ["SERVICE", "HOST" | "PORT"]))
        || words.windows(3).any(|run| run[0] == "PORT" && run[1].parse::<u16>().is_ok() && is_protocol(run[2]))
        || (name.ends_with("_PORT") && value.split_once("://").is_some_and(|(scheme, _)| is_protocol(scheme)))
}

fn read_file(path: &Path, known: &BTreeSet<String>) -> Result<BTreeMap<String, Setting>, SettingsError> {
    let text = std::fs::read_to_string(path).map_err(|cause| SettingsError::Unreadable { path: path.into(), cause })?;
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).map_err(|error| SettingsError::Invalid {
        origin: path.display().to_string(),
        problem: error.to_string().trim_end().to_owned(),
    })?;
    let mut settings = BTreeMap::new();
    for (key, value) in table {
        let line = 1 + text.bytes().take(key.span().start).filter(|&byte| byte == b'\n').count();
        let key = key.into_inner();
        let setting = Setting { origin: format!("{key} at {}:{line}", path.display()), value: RawValue::File(value) };
        if matches!(setting.value, RawValue::File(Value::Table(_))) {
            return Err(setting.invalid("the file has no sections. Put every key at the top level"));
        }
        if !known.contains(&key) {
            return Err(setting.invalid(unknown(closest(&key, known).map(str::to_owned))));
        }
        settings.insert(key, setting);
    }
    Ok(settings)
}

fn closest<'a>(key: &str, known: &'a BTreeSet<String>) -> Option<&'a str> {
    let scored = known.iter().map(|candidate| (strsim::jaro(key, candidate), candidate.as_str()));
    scored.filter(|(score, _)| *score >= SUGGESTION_THRESHOLD).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, key)| key)
}

fn unknown(suggestion: Option<String>) -> String {
    match suggestion {
        Some(name) => format!("unknown setting. Did you mean {name}?"),
        None => "unknown setting. Remove it: the settings are the flags that `trift help COMMAND` lists".to_owned(),
    }
}

/// Clap's complaint without its usage text.
fn first_paragraph(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines: Vec<&str> = text.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty()).collect();
    lines.iter().map(|line| line.trim()).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Parser)]
    struct Program {
        #[arg(long, global = true)]
        config: Option<PathBuf>,
        #[arg(long, global = true, default_value = "info")]
        log_level: String,
        #[command(subcommand)]
        action: Action,
    }

    #[derive(Debug, PartialEq, clap::Subcommand)]
    enum Action {
        Serve {
            #[arg(long, default_value_t = 1)]
            node_id: i32,
            #[arg(long, value_hint = clap::ValueHint::AnyPath)]
            file_root: Vec<String>,
            jobs: Vec<String>,
        },
        Print {
            #[arg(long)]
            threads: Option<u8>,
        },
    }

    fn parse_with(line: &str, environment: &[(&str, &str)], file: &str) -> Result<Program, String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("trift.toml");
        std::fs::write(&path, file).unwrap();
        let environment = environment.iter().map(|(name, value)| (name.into(), value.into()));
        let arguments = ["trift"].into_iter().chain(line.split(' ')).map(OsString::from).collect();
        parse(arguments, [("TRIFT_CONFIG".into(), path.into())].into_iter().chain(environment))
            .map_err(|error| error.to_string().replace(&format!("{}/", folder.path().display()), ""))
    }

    fn serve(node_id: i32, roots: &[&str], jobs: &[&str]) -> Action {
        let owned = |texts: &[&str]| texts.iter().map(|&text| text.to_owned()).collect();
        Action::Serve { node_id, file_root: owned(roots), jobs: owned(jobs) }
    }

    #[test]
    fn a_flag_beats_the_environment_which_beats_the_file() {
        let variable = [("TRIFT_NODE_ID", "3")];
        assert_eq!(parse_with("serve --node-id 4", &variable, "node_id = 2").unwrap().action, serve(4, &[], &[]));
        assert_eq!(parse_with("serve", &variable, "node_id = 2").unwrap().action, serve(3, &[], &[]));
        assert_eq!(parse_with("serve", &[("TRIFT_NODE_ID", "")], "node_id = 2").unwrap().action, serve(2, &[], &[]));
        assert_eq!(parse_with("serve", &[], "").unwrap().action, serve(1, &[], &[]));
    }

    #[test]
    fn a_global_flag_wins_on_either_side_of_the_subcommand() {
        for (line, level) in [("--log-level a serve", "a"), ("serve --log-level b", "b"), ("serve", "c")] {
            assert_eq!(parse_with(line, &[], "log_level = 'c'").unwrap().log_level, level);
        }
    }

    #[test]
    fn a_list_comes_whole_from_one_layer() {
        let (variable, file) = ([("TRIFT_FILE_ROOT", "c:d")], "file_root = ['a', 'b']");
        assert_eq!(parse_with("serve -- -x", &[], file).unwrap().action, serve(1, &["a", "b"], &["-x"]));
        assert_eq!(parse_with("serve", &variable, file).unwrap().action, serve(1, &["c", "d"], &[]));
        assert_eq!(parse_with("serve --file-root e", &variable, file).unwrap().action, serve(1, &["e"], &[]));
    }

    #[test]
    fn settings_of_another_subcommand_are_ignored() {
        let program = parse_with("print", &[("TRIFT_NODE_ID", "3")], "file_root = 'a'\nthreads = 2").unwrap();
        assert_eq!(program.action, Action::Print { threads: Some(2) });
    }

    #[test]
    fn mistakes_name_their_layer_and_the_fix() {
        let from_variable = |name, value| parse_with("serve", &[(name, value)], "").unwrap_err();
        let from_file = |file| parse_with("serve", &[], file).unwrap_err();
        for (message, start) in [
            (
                from_variable("TRIFT_NODEID", "3"),
                "TRIFT_NODEID in the environment: unknown setting. Did you mean TRIFT_NODE_ID?",
            ),
            (from_variable("TRIFT_PORT", "9092"), "TRIFT_PORT in the environment: unknown setting."),
            (from_variable("TRIFT_NODE_ID", "one"), "TRIFT_NODE_ID in the environment: invalid value 'one'"),
            (from_variable("TRIFT_CONFIG", "absent.toml"), "cannot read the settings file absent.toml"),
            (from_file("\nnode-id = 2"), "node-id at trift.toml:2: unknown setting. Did you mean node_id?"),
            (from_file("xyzzy = 2"), "xyzzy at trift.toml:1: unknown setting. Remove it"),
            (from_file("node_id = true"), "node_id at trift.toml:1: invalid value 'true'"),
            (from_file("node_id = [1]"), "node_id at trift.toml:1: expected one string, integer or boolean"),
            (from_file("[serve]\nnode_id = 1"), "serve at trift.toml:1: the file has no sections"),
            (from_file("node_id ="), "trift.toml: TOML parse error at line 1"),
        ] {
            assert!(message.starts_with(start), "{message}");
        }
    }

    #[test]
    fn kubernetes_service_links_are_no_settings() {
        let links = [
            ("TRIFT_SERVICE_HOST", "127.0.0.1"),
            ("TRIFT_BROKER_SERVICE_PORT_KAFKA", "9092"),
            ("TRIFT_PORT", "tcp://127.0.0.1:9092"),
            ("TRIFT_BROKER_PORT_9092_TCP_ADDR", "127.0.0.1"),
        ];
        assert_eq!(parse_with("serve", &links, "").unwrap().action, serve(1, &[], &[]));
    }
}
