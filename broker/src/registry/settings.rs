//! `/config` and `/mode`: what a subject allows, where the registry's own setting does not apply.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::limits::MAX_VERSIONS;
use super::request::{Answer, Attempt, Request, code, refuse, refuse_others};
use super::state::{Key, Records, Scope, State, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(super) enum Level {
    None,
    #[default]
    Backward,
    BackwardTransitive,
    Forward,
    ForwardTransitive,
    Full,
    FullTransitive,
}

impl Level {
    /// Whether a new schema must read what earlier ones wrote.
    pub(super) fn is_backward(self) -> bool {
        matches!(self, Self::Backward | Self::BackwardTransitive | Self::Full | Self::FullTransitive)
    }

    /// Whether earlier schemas must read what a new one writes.
    pub(super) fn is_forward(self) -> bool {
        matches!(self, Self::Forward | Self::ForwardTransitive | Self::Full | Self::FullTransitive)
    }

    pub(super) fn is_transitive(self) -> bool {
        matches!(self, Self::BackwardTransitive | Self::ForwardTransitive | Self::FullTransitive)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Config {
    pub(super) level: Option<Level>,
    pub(super) normalize: Option<bool>,
}

impl Config {
    fn or(self, other: Self) -> Self {
        Self { level: self.level.or(other.level), normalize: self.normalize.or(other.normalize) }
    }

    /// The level has one name in a change and another in a reading.
    fn answer(self, level_key: &str) -> Answer {
        let entries = [(level_key, json!(self.level)), ("normalize", json!(self.normalize))];
        Answer::ok(entries.into_iter().filter(|(_, value)| !value.is_null()).collect::<Json>())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(super) enum Mode {
    #[default]
    Readwrite,
    Readonly,
    /// On the whole registry, it holds whatever mode a subject has.
    ReadonlyOverride,
    Import,
}

impl State {
    /// What applies in the scope.
    pub(super) fn config(&self, scope: &Scope) -> Config {
        let of = |scope: &Scope| self.configs.get(scope).copied().unwrap_or_default();
        of(scope).or(of(&None)).or(Config { level: Some(Level::default()), normalize: None })
    }

    pub(super) fn mode(&self, scope: &Scope) -> Mode {
        match self.modes.get(&None).copied().unwrap_or_default() {
            Mode::ReadonlyOverride => Mode::ReadonlyOverride,
            general => self.modes.get(scope).copied().unwrap_or(general),
        }
    }

    pub(super) fn check_writable(&self, scope: &Scope) -> Attempt<()> {
        match self.mode(scope) {
            Mode::Readwrite | Mode::Import => Ok(()),
            _ => refuse(code::NOT_PERMITTED, format!("{} is in read-only mode: change it at /mode", named(scope))),
        }
    }
}

fn named(scope: &Scope) -> String {
    scope.as_ref().map_or_else(|| "the registry".to_owned(), |subject| format!("Subject '{subject}'"))
}

fn keyword<T: DeserializeOwned>(text: &str, code: u32, choices: &str) -> Attempt<T> {
    serde_json::from_value(text.to_uppercase().into()).or_else(|_| refuse(code, format!("{text:?} is not {choices}")))
}

/// A subject's own setting. `None` for the registry, which always has one.
fn own<T: Copy>(settings: &BTreeMap<Scope, T>, scope: &Scope, code: u32) -> Attempt<Option<T>> {
    match (scope, settings.get(scope)) {
        (Some(_), None) => refuse(code, format!("{} has no such setting of its own.", named(scope))),
        (_, setting) => Ok(setting.copied().filter(|_| scope.is_some())),
    }
}

fn check_room<T>(settings: &BTreeMap<Scope, T>, scope: &Scope) -> Attempt<()> {
    if settings.len() >= MAX_VERSIONS && scope.is_some() && !settings.contains_key(scope) {
        return refuse(code::NOT_PERMITTED, format!("{MAX_VERSIONS} subjects have this setting: delete it from some"));
    }
    Ok(())
}

pub(super) fn get_config(state: &State, request: &Request) -> Attempt<Answer> {
    let scope = request.scope()?;
    if !request.flag("defaultToGlobal")? {
        own(&state.configs, &scope, code::NO_CONFIG)?;
    }
    Ok(state.config(&scope).answer("compatibilityLevel"))
}

pub(super) fn set_config(state: &State, request: &Request, records: &mut Records) -> Attempt<Answer> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        compatibility: Option<String>,
        /// Clients send back what they read.
        compatibility_level: Option<String>,
        normalize: Option<bool>,
        #[serde(flatten)]
        others: BTreeMap<String, Json>,
    }
    let (scope, body) = (request.scope()?, request.json::<Body>()?);
    refuse_others(&body.others, code::INVALID_CONFIG)?;
    let choices = "NONE, BACKWARD, FORWARD or FULL, or one of the last three with _TRANSITIVE";
    let level = body.compatibility.or(body.compatibility_level);
    let level = level.map(|level| keyword(&level, code::INVALID_CONFIG, choices)).transpose()?;
    let change = Config { level, normalize: body.normalize };
    if change == Config::default() {
        return refuse(code::INVALID_CONFIG, "give \"compatibility\" or \"normalize\"");
    }
    state.check_writable(&scope)?;
    check_room(&state.configs, &scope)?;
    let config = change.or(state.configs.get(&scope).copied().unwrap_or_default());
    records.push((Key::Config(scope), Some(Value::Config(config))));
    Ok(change.answer("compatibility"))
}

pub(super) fn delete_config(state: &State, request: &Request, records: &mut Records) -> Attempt<Answer> {
    let scope = request.scope()?;
    own(&state.configs, &scope, code::NO_SUBJECT)?;
    state.check_writable(&scope)?;
    records.extend(state.configs.contains_key(&scope).then(|| (Key::Config(scope.clone()), None)));
    Ok(state.config(&scope).answer("compatibilityLevel"))
}

pub(super) fn get_mode(state: &State, request: &Request) -> Attempt<Answer> {
    let scope = request.scope()?;
    let own = if request.flag("defaultToGlobal")? { None } else { own(&state.modes, &scope, code::NO_MODE)? };
    Ok(Answer::ok(json!({"mode": own.unwrap_or_else(|| state.mode(&scope))})))
}

pub(super) fn set_mode(state: &State, request: &Request, records: &mut Records) -> Attempt<Answer> {
    #[derive(Deserialize)]
    struct Body {
        mode: String,
    }
    let (scope, body) = (request.scope()?, request.json::<Body>()?);
    let mode = keyword(&body.mode, code::INVALID_MODE, "READWRITE, READONLY, READONLY_OVERRIDE or IMPORT")?;
    let is_live = |subject: &String| state.versions(subject, false).next().is_some();
    let has_schemas = || scope.as_ref().map_or_else(|| state.subjects.keys().any(is_live), is_live);
    if mode == Mode::Import && state.mode(&scope) != mode && !request.flag("force")? && has_schemas() {
        return refuse(code::NOT_PERMITTED, format!("{} has schemas: add ?force=true to import", named(&scope)));
    }
    check_room(&state.modes, &scope)?;
    records.push((Key::Mode(scope), Some(Value::Mode(mode))));
    Ok(Answer::ok(json!({"mode": mode})))
}

pub(super) fn delete_mode(state: &State, request: &Request, records: &mut Records) -> Attempt<Answer> {
    let scope = request.scope()?;
    let mode = own(&state.modes, &scope, code::NO_SUBJECT)?.unwrap_or_else(|| state.mode(&scope));
    records.extend(state.modes.contains_key(&scope).then_some((Key::Mode(scope), None)));
    Ok(Answer::ok(json!({"mode": mode})))
}
